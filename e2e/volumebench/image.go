package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cistern-storage/cistern/driver/blockstore"
)

const (
	block = 4 * kib
	// Of a volume, this much is real files and this much random bytes.
	fileShare, randomShare = 0.415, 0.125
)

func (b *bench) size() int64 { return b.sizeMiB * mib }

func noise(seed uint64) *rand.ChaCha8 {
	return rand.NewChaCha8([32]byte(fmt.Appendf(nil, "%32d", seed)))
}

// writeFile creates or opens a file of the part for write to change.
func (b *bench) writeFile(name string, write func(*os.File) error) {
	b.do(func() error {
		file, err := os.OpenFile(b.path(name), os.O_CREATE|os.O_RDWR, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(write(file), file.Close())
	})
}

// ext4 returns a sparse image of a filesystem, which is made once for all parts.
func (b *bench) ext4() string {
	image := filepath.Join(b.dir, "ext4.img")
	if _, err := os.Stat(image); err == nil {
		return image
	}
	b.do(func() error { return copyFiles(b.files, b.path("files"), int64(fileShare*float64(b.size()))) })
	b.writeFile("files/random", func(file *os.File) error {
		_, err := io.CopyN(file, noise(0), int64(randomShare*float64(b.size())))
		return err
	})
	b.command("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", "files", image, fmt.Sprint(b.sizeMiB, "M"))
	b.remove("files")
	return image
}

// copyFiles copies files that are spread evenly over a tree, until they take about quota bytes.
func copyFiles(from, to string, quota int64) error {
	var paths []string
	sizes := map[string]int64{}
	// What cannot be read is left out.
	_ = filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && info.Mode()&0o004 != 0 && info.Size() <= quota/16 {
				paths, sizes[path] = append(paths, path), (info.Size()/block+1)*block
			}
		}
		return nil
	})
	rand.New(noise(1)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		target := filepath.Join(to, strings.TrimPrefix(path, from))
		if err := errors.Join(os.MkdirAll(filepath.Dir(target), 0o700), os.WriteFile(target, data, 0o600)); err != nil {
			return err
		}
		if quota -= sizes[path]; quota <= 0 {
			return nil
		}
	}
	return fmt.Errorf("%s is %d MiB short of filling the volume: give another folder with -files", from, quota/mib+1)
}

// denseVolume copies the filesystem without holes, so that like a device it must be read whole.
func (b *bench) denseVolume(name string) {
	b.command("cp", "--sparse=never", "--reflink=never", b.ext4(), name)
}

// scatter overwrites 1% of the volume with random bytes, in aligned writes that are spread evenly.
func (b *bench) scatter(writeSize int64, seed uint64) (written []blockstore.Range) {
	b.writeFile(volume, func(file *os.File) error {
		source, data := noise(seed), make([]byte, writeSize)
		random := rand.New(source)
		size, err := file.Seek(0, io.SeekEnd)
		for stripe := int64(0); err == nil && stripe < size/writeSize/100; stripe++ {
			offset := (stripe*100 + random.Int64N(100)) * writeSize
			_, _ = source.Read(data) // it cannot fail
			_, err = file.WriteAt(data, offset)
			written = append(written, blockstore.Range{Offset: offset, Length: writeSize})
		}
		return err
	})
	return written
}

// rangesFile writes ranges for --changed, each widened to multiples of grain within size.
func (b *bench) rangesFile(ranges []blockstore.Range, grain, size int64) string {
	var text []byte
	for _, r := range ranges {
		start, end := r.Offset/grain*grain, min(size, (r.Offset+r.Length+grain-1)/grain*grain)
		text = fmt.Appendln(text, start, end-start)
	}
	b.do(func() error { return os.WriteFile(b.path("ranges"), text, 0o600) })
	return "--changed=ranges"
}

// eachData visits the data of an image in pieces of at most a given size, leaving out most holes.
func eachData(path string, piece int64, visit func(offset int64, data []byte) error) error {
	source, err := blockstore.OpenSource(path)
	if err != nil {
		return err
	}
	defer source.Close()
	buffer := make([]byte, piece)
	for offset := int64(0); ; offset += piece {
		if offset, err = source.NextData(offset); err != nil || offset >= source.Size() {
			return err
		}
		data := buffer[:min(piece, source.Size()-offset)]
		if _, err := source.ReadAt(data, offset); err != nil {
			return err
		}
		if err := visit(offset, data); err != nil {
			return err
		}
	}
}

// digest identifies an image's content, whichever of its zeroes are holes.
func (b *bench) digest(name string, piece int64) (sum string) {
	b.do(func() error {
		info, err := os.Stat(b.path(name))
		if err != nil {
			return err
		}
		hash, zeroes := crc32.New(crc32.MakeTable(crc32.Castagnoli)), make([]byte, block)
		err = eachData(b.path(name), piece, func(offset int64, data []byte) error {
			for part := range slices.Chunk(data, block) {
				if !bytes.Equal(part, zeroes[:len(part)]) {
					hash.Write(binary.AppendVarint(nil, offset))
					hash.Write(part)
				}
				offset += block
			}
			return nil
		})
		sum = fmt.Sprintf("%d bytes with CRC %08x", info.Size(), hash.Sum32())
		return err
	})
	return sum
}

// checkRestored requires that a restore gave the right content, and removes it.
func (b *bench) checkRestored(name, want string, piece int64) {
	if got := b.digest(name, piece); b.err == nil && got != want {
		b.err = fmt.Errorf("%s was restored as %s, and should be %s", name, got, want)
	}
	b.remove(name)
}

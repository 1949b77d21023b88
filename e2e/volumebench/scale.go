package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/cistern-storage/cistern/driver/blockstore"
)

// everyCommand runs each command on a volume, for its peak memory. The source makes way for the restore.
func (b *bench) everyCommand(name string, piece int64, change func() (flags []string)) {
	full := b.cistern("backup", volume, "v/full")
	next := b.cistern(append([]string{"backup", volume, "v/next"}, change()...)...)
	content := b.digest(volume, piece)
	b.remove(volume)
	verify := b.cistern("verify")
	b.cistern("list")
	b.cistern("delete", "v/full")
	b.cistern("prune", "--reader-delay=0")
	restore := b.cistern("restore", "v/next", "restored.img")
	b.checkRestored("restored.img", content, piece)
	b.report.note(name+": full backup, incremental, verify, restore", "%.0f s, %.1f s, %.0f s, %.0f s",
		full.seconds, next.seconds, verify.seconds, restore.seconds)
}

// tenfold is ten copies of the filesystem. A backup shares nothing between them.
func (b *bench) tenfold() {
	image := b.ext4()
	b.writeFile(volume, func(file *os.File) error {
		err := eachData(image, mib, func(offset int64, data []byte) (err error) {
			for i := int64(0); i < 10 && err == nil; i++ {
				_, err = file.WriteAt(data, i*b.size()+offset)
			}
			return err
		})
		return errors.Join(err, file.Truncate(10*b.size()))
	})
	b.everyCommand("Ten times the data", mib, func() []string {
		b.scatter(block, 4)
		return nil
	})
}

// sparse has one block in every 8 MiB: at the default size, a million extents in 8 TiB. The
// incremental is told that all of them have changed, and one in a hundred has.
func (b *bench) sparse() {
	const stride = 8 * mib
	extents := b.size() / block
	size := extents * stride
	fill := func(seed uint64, step int64) {
		b.writeFile(volume, func(file *os.File) (err error) {
			source, data := noise(seed), make([]byte, block)
			for i := int64(0); i < extents && err == nil; i += step {
				_, _ = source.Read(data[:block/8]) // it cannot fail
				_, err = file.WriteAt(data, i*stride)
			}
			return errors.Join(err, file.Truncate(size))
		})
	}
	fill(5, 1)
	b.everyCommand(fmt.Sprintf("%d extents in %d GiB", extents, size>>30), block, func() []string {
		fill(6, 100)
		all := make([]blockstore.Range, extents)
		for i := range all {
			all[i] = blockstore.Range{Offset: int64(i) * stride, Length: block}
		}
		return []string{b.rangesFile(all, block, size)}
	})
}

// many makes a long history of a small volume. It does so in this process, to derive the key only once.
func (b *bench) many() {
	var repository *blockstore.Repository
	b.do(func() (err error) {
		repository, err = blockstore.Open(b.ctx, blockstore.S3Config{
			Endpoint: b.endpoint, Bucket: b.bucket, Prefix: "cistern",
			Credentials: func() (blockstore.Credentials, error) {
				return blockstore.Credentials{AccessKeyID: b.minio.AccessKey, SecretAccessKey: b.minio.SecretKey}, nil
			},
		}, passphrase, blockstore.OpenOptions{})
		return err
	})
	b.writeFile(volume, func(file *os.File) error { return file.Truncate(4 * mib) })
	made := make([]blockstore.Backup, b.backups)
	for i := range made {
		b.scatter(block, uint64(i))
		b.do(func() error {
			source, err := blockstore.OpenSource(b.path(volume))
			if err != nil {
				return err
			}
			made[i], err = repository.Backup(b.ctx, source, blockstore.BackupOptions{Volume: "v", Name: fmt.Sprint(i)})
			return errors.Join(err, source.Close())
		})
	}
	name := fmt.Sprintf("%d backups of one volume", b.backups)
	b.report.note(name+": list, one more backup, verify", "%.1f s, %.1f s, %.1f s",
		b.cistern("list").seconds, b.cistern("backup", volume, "v/last").seconds, b.cistern("verify").seconds)
	idle := b.cistern("prune")
	for i := 0; i < len(made); i += 2 {
		b.do(func() error { return repository.Delete(b.ctx, made[i].Ref) })
	}
	b.report.note(name+": prune with none deleted, and with every other one", "%.1f s, %.1f s",
		idle.seconds, b.cistern("prune", "--reader-delay=0").seconds)
	b.restore("v/last", b.digest(volume, mib))
}

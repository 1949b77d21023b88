package blockstore

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/crypto/argon2"
)

// stranger is a reader that follows docs/format.md, and on purpose shares no code with the product.
// It panics on whatever it cannot read.
type stranger struct {
	t     *testing.T
	files fs.FS
}

func sure[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fromJSON[T any](data []byte) (value T) {
	err := json.Unmarshal(data, &value)
	return sure(value, err)
}

func derive(key []byte, info string) []byte { return sure(hkdf.Key(sha256.New, key, nil, info, 32)) }
func gcm(key []byte) cipher.AEAD            { return sure(cipher.NewGCM(sure(aes.NewCipher(key)))) }
func nonce(n int) []byte                    { return binary.BigEndian.AppendUint64(make([]byte, 4), uint64(n)) }

func decrypt(key []byte, n int, message []byte) []byte {
	return sure(gcm(key).Open(nil, nonce(n), message, nil))
}

func unseal(key []byte, name string, sealed []byte) []byte {
	return decrypt(sure(hkdf.Key(sha256.New, key, sealed[:32], "object "+name, 32)), 0, sealed[32:])
}

func decode(encoded []byte) []byte {
	if encoded[0] == 0 {
		return encoded[1:]
	}
	return sure(zstd.DecodeTo(nil, encoded[1:]))
}

func (s stranger) read(key string) []byte { return sure(fs.ReadFile(s.files, key)) }

func (s stranger) repositoryKey(passphrase string) []byte {
	slot := fromJSON[struct {
		MemoryKiB, Passes uint32
		Lanes             uint8
		Salt, Key, MAC    []byte
		Created           time.Time
	}](s.read("keys/default"))
	stretched := argon2.IDKey([]byte(passphrase), slot.Salt, slot.Passes, slot.MemoryKiB, slot.Lanes, 32)
	name := fmt.Sprint("keys/default 1 ", slot.Created.Unix())
	key := unseal(stretched, name, slot.Key)
	mac := hmac.New(sha256.New, derive(key, "slots"))
	fmt.Fprintf(mac, "%s %d %d %d %x %x", name, slot.MemoryKiB, slot.Passes, slot.Lanes, slot.Salt, slot.Key)
	if !bytes.Equal(mac.Sum(nil), slot.MAC) {
		s.t.Error("the slot has the wrong MAC")
	}
	return key
}

// place is where a block is stored.
type place struct {
	pack         string
	blocks, slot int
}

func (s stranger) restoreAll(passphrase, volume string) map[string][]byte {
	key, dir := derive(s.repositoryKey(passphrase), "volume "+volume), "volumes/"+volume+"/"
	restored := map[string][]byte{}
	for _, entry := range sure(fs.ReadDir(s.files, dir+"manifests")) {
		path := dir + "manifests/" + entry.Name()
		manifest := fromJSON[struct {
			Aborted bool
			Name    string
			Size    int
			Runs    [][]struct{ ID string }
		}](unseal(key, path, s.read(path)))
		if _, err := fs.Stat(s.files, dir+"tombstones/"+entry.Name()); err == nil || manifest.Aborted {
			continue
		}
		if tag := fmt.Sprintf("%x", derive(key, "name "+manifest.Name)[:4]); entry.Name()[8:16] != tag {
			s.t.Errorf("the ID %s lacks the tag %s", entry.Name(), tag)
		}
		places := map[int]place{}
		for _, run := range manifest.Runs {
			for _, segment := range run {
				path := dir + "maps/" + segment.ID
				overlay(places, bytes.NewReader(decode(unseal(key, path, s.read(path)))))
			}
		}
		data := make([]byte, manifest.Size)
		for n, p := range places {
			copy(data[n*4096:], s.block(key, dir, n, p))
		}
		restored[manifest.Name] = data
	}
	return restored
}

func overlay(places map[int]place, segment *bytes.Reader) {
	varint := func() int { return int(sure(binary.ReadUvarint(segment))) }
	packs := make([]place, varint())
	for i := range packs {
		id := sure(io.ReadAll(io.LimitReader(segment, 32)))
		packs[i] = place{pack: fmt.Sprintf("%x-%x", id[:16], id[16:]), blocks: varint()}
		_, _ = varint(), varint()
	}
	for n := 0; segment.Len() > 0; {
		n += varint()
		end, number := n+varint(), varint()
		if number > 0 {
			packs[number-1].slot += varint()
		}
		for ; n < end; n++ {
			if delete(places, n); number > 0 {
				places[n] = packs[number-1]
				packs[number-1].slot++
			}
		}
	}
}

func (s stranger) block(volumeKey []byte, dir string, n int, p place) []byte {
	stored, key := s.read(dir+"packs/"+p.pack), derive(volumeKey, "pack "+p.pack)
	frames, frame := (p.blocks+63)/64, p.slot/64
	table := 8*frames + 16*p.blocks + 16*((frames+3)/4)
	page := decrypt(key, 1<<32+frame/4, stored[frame/4*4144:min((frame/4+1)*4144, table)])
	entry := page[frame%4*(8+64*16):]
	offset, length := int(binary.BigEndian.Uint32(entry)), int(binary.BigEndian.Uint32(entry[4:]))
	data := decode(decrypt(key, frame, stored[table+offset:][:length]))[p.slot%64*4096:][:4096]

	fingerprint := gcm(derive(volumeKey, "fingerprint hash")).Seal(nil, nonce(n), nil, data)
	sure(aes.NewCipher(derive(volumeKey, "fingerprint cipher"))).Encrypt(fingerprint, fingerprint)
	if !bytes.Equal(fingerprint, entry[8+p.slot%64*16:][:16]) {
		s.t.Errorf("block %d has the wrong fingerprint", n)
	}
	return data
}

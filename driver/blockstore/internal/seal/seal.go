// Package seal derives keys, and encrypts and authenticates with them.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
)

const (
	// TagSize is what a Cipher adds to a message.
	TagSize  = 16
	saltSize = 32
	// Overhead is what Key.Seal adds to a message.
	Overhead = saltSize + TagSize
)

// errForged says that a message was not sealed with this key for this place.
var errForged = errors.New("it fails authentication")

// Key is a secret from which others are derived.
type Key [32]byte

// NewKey returns a random key.
func NewKey() (key Key) {
	Random(key[:])
	return key
}

// Random fills b from the system's generator.
func Random(b []byte) {
	_, _ = rand.Read(b) // documented never to fail
}

// Derive returns the key for one purpose.
func (k Key) Derive(purpose string) Key { return k.derive(nil, purpose) }

func (k Key) derive(salt []byte, purpose string) Key {
	derived, err := hkdf.Key(sha256.New, k[:], salt, purpose, len(k))
	if err != nil {
		panic(err) // only for a length that SHA-256 cannot give
	}
	return Key(derived)
}

// Seal encrypts a whole object under a key of its own, which is bound to the object's name.
func (k Key) Seal(name string, plain []byte) []byte {
	salt := make([]byte, saltSize, len(plain)+Overhead)
	Random(salt)
	return k.derive(salt, "object "+name).Cipher().Seal(salt, 0, plain)
}

// Open reverses Seal, overwriting sealed.
func (k Key) Open(name string, sealed []byte) ([]byte, error) {
	if len(sealed) < Overhead {
		return nil, errForged
	}
	return k.derive(sealed[:saltSize], "object "+name).Cipher().Open(0, sealed[saltSize:])
}

// Cipher is AES-256-GCM over numbered messages. No number may be sealed twice with one key.
type Cipher struct{ gcm cipher.AEAD }

// Cipher returns the cipher that uses k directly.
func (k Key) Cipher() Cipher {
	gcm, err := cipher.NewGCM(k.block())
	if err != nil {
		panic(err) // only for a block size other than AES's
	}
	return Cipher{gcm}
}

func (k Key) block() cipher.Block {
	block, err := aes.NewCipher(k[:])
	if err != nil {
		panic(err) // only for a key of another length
	}
	return block
}

// Seal appends message number n to dst.
func (c Cipher) Seal(dst []byte, n uint64, plain []byte) []byte {
	return c.gcm.Seal(dst, nonce(new([12]byte), n), plain, nil)
}

// Open decrypts message number n in place.
func (c Cipher) Open(n uint64, sealed []byte) ([]byte, error) {
	plain, err := c.gcm.Open(sealed[:0], nonce(new([12]byte), n), sealed, nil)
	if err != nil {
		return nil, errForged
	}
	return plain, nil
}

func nonce(buffer *[12]byte, n uint64) []byte {
	binary.BigEndian.PutUint64(buffer[4:], n)
	return buffer[:]
}

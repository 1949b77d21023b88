// Package miniopayload encrypts request bodies for MinIO's admin API.
package miniopayload

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/secure-io/sio-go"
)

// Encrypt wraps a body under the secret key that signs its request. Of
// the key derivations that MinIO accepts, PBKDF2 costs a tenth of Argon2's
// time and none of its 64 MiB.
func Encrypt(secretKey string, body []byte) ([]byte, error) {
	const saltSize, keySize, rounds, pbkdf2AESGCM = 32, 32, 8192, 2
	salt := make([]byte, saltSize)
	rand.Read(salt)
	key, err := pbkdf2.Key(sha256.New, secretKey, salt, rounds, keySize)
	if err != nil {
		return nil, fmt.Errorf("deriving the request's key: %w", err)
	}
	stream, err := sio.AES_256_GCM.Stream(key)
	if err != nil {
		return nil, fmt.Errorf("encrypting the request: %w", err)
	}
	nonce := make([]byte, stream.NonceSize())
	rand.Read(nonce)
	out := bytes.NewBuffer(slices.Concat(salt, []byte{pbkdf2AESGCM}, nonce))
	w := stream.EncryptWriter(out, nonce, nil)
	_, err = w.Write(body)
	if err = errors.Join(err, w.Close()); err != nil {
		return nil, fmt.Errorf("encrypting the request: %w", err)
	}
	return out.Bytes(), nil
}

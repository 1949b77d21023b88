package seal

import "crypto/cipher"

// FingerprintSize is the length of a Fingerprint.
const FingerprintSize = 16

// Fingerprint is a keyed hash of a block and its position.
type Fingerprint [FingerprintSize]byte

// Fingerprinter computes fingerprints on one goroutine.
//
// A fingerprint is the block's GMAC, encrypted with a second key. GMAC alone would give away its key
// once two versions of one block were seen; a universal hash followed by a block cipher is a
// pseudorandom function, and this one is several times as fast as HMAC-SHA-256.
type Fingerprinter struct {
	hash  cipher.AEAD
	hide  cipher.Block
	nonce [12]byte
	sum   Fingerprint
}

// Fingerprinter returns a new Fingerprinter for the volume whose key is k.
func (k Key) Fingerprinter() *Fingerprinter {
	return &Fingerprinter{
		hash: k.Derive("fingerprint hash").Cipher().gcm,
		hide: k.Derive("fingerprint cipher").block(),
	}
}

// Sum returns the fingerprint of data as block number n.
func (f *Fingerprinter) Sum(n int64, data []byte) Fingerprint {
	tag := f.hash.Seal(f.sum[:0], nonce(&f.nonce, uint64(n)), nil, data)
	f.hide.Encrypt(f.sum[:], tag)
	return f.sum
}

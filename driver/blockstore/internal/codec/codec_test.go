package codec

import (
	"bytes"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte{methodRaw, 1, 2})
	f.Add(Encode(nil, make([]byte, 1000)))
	f.Add(Encode(nil, make([]byte, MaxSize+1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if plain, err := Decode(nil, data); err == nil && len(plain) > MaxSize {
			t.Fatalf("decoded %d bytes", len(plain))
		}
		encoded := Encode(nil, data)
		if plain, err := Decode(nil, encoded); err != nil || !bytes.Equal(plain, data) || len(encoded) > len(data)+Overhead {
			t.Fatalf("%d bytes were encoded as %d and decoded as %d: %v", len(data), len(encoded), len(plain), err)
		}
	})
}

package pack

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"testing"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/codec"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/objects"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

// oneObject is a store that has the same bytes under every key.
type oneObject struct {
	objects.Store
	data []byte
}

func (o oneObject) Open(_ context.Context, _ string, offset, length int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(o.data), offset, length)), nil
}

// A pack that is sealed well but says anything gives the block that its fingerprint names, or damage.
func FuzzSealedPack(f *testing.F) {
	block := bytes.Repeat([]byte("data"), span.BlockSize/4)
	encoded := codec.Encode(nil, block)
	f.Add(uint32(0), uint32(0), encoded)
	f.Add(uint32(0), uint32(0), codec.Encode(nil, bytes.ToUpper(block)))
	f.Add(uint32(0), uint32(0), codec.Encode(nil, block[1:]))
	f.Add(uint32(1<<31), uint32(0), encoded)
	f.Add(uint32(0), uint32(1<<31), encoded)
	f.Fuzz(func(t *testing.T, offset, extraLength uint32, frame []byte) {
		var volume folder.Folder
		cipher, fingerprint := cipherFor(volume, folder.ObjectID{}), volume.Key.Fingerprinter().Sum(7, block)
		sealed := cipher.Seal(nil, 0, frame)
		entry := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, offset), uint32(len(sealed))+extraLength)
		volume.Store = oneObject{data: append(cipher.Seal(nil, firstPageNumber, append(entry, fingerprint[:]...)), sealed...)}

		var got []byte
		err := (&Reader{Folder: volume}).Read(t.Context(), []Extent{{span.Span{Start: 7, End: 8}, &Pack{Blocks: 1}, 0}}, Receiver{
			Data: func(_ span.Span, data []byte) error { got = bytes.Clone(data); return nil },
			Lost: func(_ Extent, cause error) error { return cause },
		})
		intact := offset == 0 && extraLength == 0 && bytes.Equal(frame, encoded)
		if !bytes.Equal(got, block) && (intact || got != nil || !fault.IsDamage(err)) {
			t.Fatalf("got %d bytes and %v", len(got), err)
		}
	})
}

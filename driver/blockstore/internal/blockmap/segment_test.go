package blockmap

import (
	"reflect"
	"testing"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

func decodeAll(plain []byte) (extents []pack.Extent, err error) {
	d, err := newDecoder(plain)
	for err == nil && !d.done() {
		var e pack.Extent
		if e, err = d.next(); err == nil {
			extents = append(extents, e)
		}
	}
	return extents, err
}

func sample() ([]pack.Extent, []byte) {
	a := &pack.Pack{ID: folder.ObjectID{Owner: folder.ID{1}}, Blocks: 100, Size: 5000, LockedUntil: 1 << 31}
	b := &pack.Pack{ID: folder.ObjectID{Random: folder.ID{2}}, Blocks: pack.MaxBlocks, Size: 1 << 24}
	extents := []pack.Extent{
		{Span: span.Span{Start: 3, End: 5}, Pack: a, Slot: 7},
		{Span: span.Span{Start: 5, End: 1 << 40}},
		{Span: span.Span{Start: 1 << 41, End: 1<<41 + pack.MaxBlocks}, Pack: b},
		{Span: span.Span{Start: span.MaxBlocks - 1, End: span.MaxBlocks}, Pack: a, Slot: 99},
	}
	var c encoder
	for _, e := range extents {
		c.add(e)
	}
	return extents, c.bytes()
}

func TestASegmentDecodesAsItWasEncoded(t *testing.T) {
	want, plain := sample()
	if got, err := decodeAll(plain); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v and %v", got, err)
	}
}

func FuzzSegment(f *testing.F) {
	_, plain := sample()
	for length := range len(plain) + 1 {
		f.Add(plain[:length])
	}
	f.Fuzz(func(t *testing.T, plain []byte) {
		extents, _ := decodeAll(plain)
		var end int64
		for _, e := range extents {
			if e.Start < end || e.Len() <= 0 || e.End > span.MaxBlocks ||
				(e.Pack != nil && (e.Slot < 0 || e.Slot+e.Len() > e.Pack.Blocks || e.Pack.Blocks > pack.MaxBlocks)) {
				t.Fatalf("decoded %+v after block %d", e, end)
			}
			end = e.End
		}
	})
}

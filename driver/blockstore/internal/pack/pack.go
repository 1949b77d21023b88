// Package pack stores blocks in packs: a table of fingerprints, then compressed and sealed frames.
package pack

import (
	"encoding/binary"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/codec"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/seal"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

const (
	// FrameBlocks is how many blocks are compressed together. Only a pack's last frame has fewer.
	FrameBlocks = 64
	// MaxFrames bounds a pack of data that compresses well.
	MaxFrames = 256
	// MaxBlocks is the most that a pack holds.
	MaxBlocks = MaxFrames * FrameBlocks
	// MaxSize is more than any pack takes.
	MaxSize = 128 << 20

	frameSize      = FrameBlocks * span.BlockSize
	maxSealedFrame = frameSize + codec.Overhead + seal.TagSize

	// The table has an entry for each frame: its offset, its length and its blocks' fingerprints.
	// It is sealed in pages, so that part of it can be read.
	entryHeader    = 8
	entrySize      = entryHeader + FrameBlocks*seal.FingerprintSize
	pageFrames     = 4
	sealedPageSize = pageFrames*entrySize + seal.TagSize
	// firstPageNumber keeps the nonces of pages apart from those of frames.
	firstPageNumber = 1 << 32
)

// Pack is what a map records about a pack.
type Pack struct {
	ID          folder.ObjectID
	Blocks      int64
	Size        int64
	LockedUntil int64 // Unix seconds; 0 without a lock
}

// Extent places consecutive blocks of a volume in consecutive slots of a pack.
type Extent struct {
	span.Span
	Pack *Pack // nil for zeroes
	Slot int64 // of the first block
}

// Cut returns the part of e from block start to block end.
func (e Extent) Cut(start, end int64) Extent {
	if e.Pack != nil {
		e.Slot += start - e.Start
	}
	e.Span = span.Span{Start: start, End: end}
	return e
}

// Join extends e by next, if that continues it both in the volume and in the pack.
func (e *Extent) Join(next Extent) bool {
	continues := e.End == next.Start && (e.Pack == nil) == (next.Pack == nil) &&
		(e.Pack == nil || (e.Slot+e.Len() == next.Slot && e.Pack.ID == next.Pack.ID))
	if continues {
		e.End = next.End
	}
	return continues
}

// Frames yields the parts of e that lie in one frame each.
func (e Extent) Frames(yield func(Extent) bool) {
	for e.Len() > 0 {
		end := min(e.End, e.Start+FrameBlocks-e.Slot%FrameBlocks)
		if !yield(e.Cut(e.Start, end)) {
			return
		}
		e = e.Cut(end, e.End)
	}
}

// Frame is the number of the frame that holds e's first block.
func (e Extent) Frame() int64 { return e.Slot / FrameBlocks }

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

// tableSize is also the offset of the first frame.
func tableSize(blocks int64) int64 {
	frames := divideUp(blocks, FrameBlocks)
	return frames*entryHeader + blocks*seal.FingerprintSize + divideUp(frames, pageFrames)*seal.TagSize
}

func cipherFor(f folder.Folder, id folder.ObjectID) seal.Cipher {
	return f.Key.Derive("pack " + id.String()).Cipher()
}

// entry is a frame's part of the table.
type entry []byte

func (e entry) offset() int64 { return int64(binary.BigEndian.Uint32(e)) }
func (e entry) length() int64 { return int64(binary.BigEndian.Uint32(e[4:])) }
func (e entry) blocks() int64 { return int64(len(e)-entryHeader) / seal.FingerprintSize }

func (e entry) fingerprint(slot int64) seal.Fingerprint {
	return seal.Fingerprint(e[entryHeader+slot%FrameBlocks*seal.FingerprintSize:])
}

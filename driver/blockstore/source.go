package blockstore

import (
	"context"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/device"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

const sourceStreamBlocks = 256

// Source is a block device or a raw image, opened for reading.
type Source struct{ device *device.Source }

// OpenSource opens a block device or a regular file.
func OpenSource(path string) (*Source, error) {
	opened, err := device.OpenSource(path)
	if err != nil {
		return nil, err
	}
	return &Source{opened}, nil
}

// Size is the source's length in bytes.
func (s *Source) Size() int64 { return s.device.Size() }

// Close releases the source.
func (s *Source) Close() error { return s.device.Close() }

// Stream calls visit with the content in ascending order. What it skips is zero, and data may hold
// zeroes too. Offsets are multiples of 4096, and so are lengths, except at the end of the volume.
// The data is valid only during the call.
func (s *Source) Stream(ctx context.Context, visit func(offset int64, data []byte) error) error {
	buffer := make([]byte, sourceStreamBlocks*span.BlockSize)
	for data := (span.Span{}); ctx.Err() == nil; {
		if data.Len() == 0 {
			var err error
			if data, err = s.device.NextData(data.End); err != nil || data.Len() == 0 {
				return err
			}
		}
		part := span.Span{Start: data.Start, End: min(data.End, data.Start+sourceStreamBlocks)}
		if err := s.device.ReadBlocks(buffer[:part.Len()*span.BlockSize], part.Start); err != nil {
			return err
		}
		offset, length := part.Bytes(s.Size())
		if err := visit(offset, buffer[:length]); err != nil {
			return err
		}
		data.Start = part.End
	}
	return ctx.Err()
}

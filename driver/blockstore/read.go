package blockstore

import (
	"context"
	"errors"
	"fmt"
	"sort"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/blockmap"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/catalog"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/parallel"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

// windowsAtOnce lets one window download while the last of the one before is dealt with.
const windowsAtOnce = 2

// content is a backup opened for reading.
type content struct {
	volume   catalog.Volume
	manifest catalog.Manifest
	maps     *blockmap.Loader
	packs    *pack.Reader
}

func newContent(volume catalog.Volume, m catalog.Manifest) content {
	return content{volume, m, &blockmap.Loader{Folder: volume.Folder}, &pack.Reader{Folder: volume.Folder}}
}

// read calls use with a backup that prune leaves alone meanwhile.
func (r *Repository) read(ctx context.Context, ref Ref, use func(content) error) error {
	volume, m, err := r.find(ctx, ref)
	if err != nil {
		return err
	}
	if !r.readOnly {
		release, err := volume.Pin(ctx, m.ID, r.tuning.Heartbeat)
		if err != nil {
			return err
		}
		defer release()
	}
	c := newContent(volume, m)
	if err = use(c); fault.IsDamage(err) && c.wasDeleted(ctx) {
		return fault.Errorf(ErrNotFound, "the backup %s was deleted and pruned while it was being read", ref)
	}
	return err
}

// wasDeleted tells whether objects are missing for a good reason.
func (c content) wasDeleted(ctx context.Context) bool {
	_, err := c.volume.Live(ctx, c.manifest.ID)
	return errors.Is(err, ErrNotFound)
}

// window is ascending extents that are downloaded together.
type window struct {
	extents []pack.Extent
	// For Stream, data holds the blocks without the holes, and starts is where each extent is in it.
	data   []byte
	starts []int64
}

// eachWindow works on the backup's windows in the background, and finishes them in order.
func (c content) eachWindow(ctx context.Context, size blockmap.Window,
	work func(context.Context, *window) error, finish func(*window) error,
) error {
	queue := parallel.NewQueue(windowsAtOnce, finish)
	defer queue.Discard()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	windows := blockmap.Batcher{Window: size, Emit: func(extents []pack.Extent) error {
		w, err := queue.Next()
		if err != nil {
			return err
		}
		w.extents = append(w.extents[:0], extents...)
		queue.Start(w, func(w *window) error { return work(ctx, w) })
		return nil
	}}
	if err := c.maps.Walk(ctx, c.manifest.Map(), windows.Add); err != nil {
		return err
	}
	if err := windows.Flush(); err != nil {
		return err
	}
	return queue.Flush()
}

func (c content) errLost(e pack.Extent, cause error) error {
	offset, _ := e.Bytes(c.manifest.Size)
	return fmt.Errorf("the data of %s/%s at offset %d is lost: %w", c.volume.Name, c.manifest.Name, offset, cause)
}

// Stream is Source.Stream for a backup. It checks every block.
func (r *Repository) Stream(ctx context.Context, ref Ref, visit func(offset int64, data []byte) error) error {
	size := blockmap.Window{Extents: r.tuning.Window.Extents, Blocks: r.tuning.streamBlocks}
	return r.read(ctx, ref, func(c content) error {
		return c.eachWindow(ctx, size, c.buffer, func(w *window) error {
			for i := 0; i < len(w.extents); i++ {
				blocks, start := w.extents[i].Span, w.starts[i]
				for ; i+1 < len(w.extents) && w.extents[i+1].Start == blocks.End; i++ {
					blocks.End = w.extents[i+1].End
				}
				offset, length := blocks.Bytes(c.manifest.Size)
				if err := visit(offset, w.data[start:][:length]); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// buffer downloads a window into memory.
func (c content) buffer(ctx context.Context, w *window) error {
	var size int64
	w.starts = w.starts[:0]
	for _, e := range w.extents {
		w.starts = append(w.starts, size)
		size += e.Len() * span.BlockSize
	}
	if int64(len(w.data)) < size {
		w.data = make([]byte, size)
	}
	return c.packs.Read(ctx, w.extents, pack.Receiver{Lost: c.errLost, Data: func(blocks span.Span, data []byte) error {
		i := sort.Search(len(w.extents), func(i int) bool { return w.extents[i].End > blocks.Start })
		copy(w.data[w.starts[i]+(blocks.Start-w.extents[i].Start)*span.BlockSize:], data)
		return nil
	}})
}

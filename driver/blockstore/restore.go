package blockstore

import (
	"context"
	"errors"
	"sync"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/device"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

// RestoreOptions say what a restore may do.
type RestoreOptions struct {
	// Overwrite is needed for any target that exists, and so for every device.
	Overwrite bool
	// Salvage writes zeroes for damaged data and lists it, instead of failing. It needs an intact map.
	Salvage  bool
	Progress func(Progress)
}

// RestoreResult says what a restore did.
type RestoreResult struct {
	Backup Backup `json:"backup"`
	// BytesWritten leaves out the holes.
	BytesWritten int64 `json:"bytesWritten"`
	// Lost is what Salvage replaced with zeroes.
	Lost []Range `json:"lost,omitempty"`
}

// Restore writes a backup to a device or an image, and syncs it. A missing path becomes a sparse
// file; an existing file takes the backup's size; a larger device keeps its bytes past that size.
func (r *Repository) Restore(ctx context.Context, ref Ref, path string, opts RestoreOptions) (RestoreResult, error) {
	if err := device.CheckTarget(path, opts.Overwrite); err != nil {
		return RestoreResult{}, err
	}
	job := restoration{RestoreOptions: opts, progress: meter{report: opts.Progress}, lost: span.Builder{Limit: r.tuning.maxRanges}}
	err := r.read(ctx, ref, func(c content) (err error) {
		job.content = c
		// Reading the whole map first keeps a backup that cannot be restored from costing the target's content.
		if err := job.measure(ctx); err != nil {
			return err
		}
		if job.target, err = device.OpenTarget(path, c.manifest.Size, opts.Overwrite); err != nil {
			return err
		}
		return errors.Join(job.run(ctx, r.tuning), job.target.Close())
	})
	if err != nil {
		return RestoreResult{}, err
	}
	job.progress.finish()
	return RestoreResult{describe(job.volume, job.manifest), job.written, byteRanges(job.lost.Set(), job.manifest.Size)}, nil
}

func byteRanges(blocks span.Set, size int64) (ranges []Range) {
	for _, sp := range blocks {
		offset, length := sp.Bytes(size)
		ranges = append(ranges, Range{offset, length})
	}
	return ranges
}

type restoration struct {
	RestoreOptions
	content
	target   *device.Target
	progress meter
	// finished is the block before which the target is complete.
	finished int64

	mu      sync.Mutex
	written int64
	lost    span.Builder
}

func (j *restoration) measure(ctx context.Context) error {
	err := j.maps.Walk(ctx, j.manifest.Map(), func(e pack.Extent) error {
		_, length := e.Bytes(j.manifest.Size)
		j.written += length
		return nil
	})
	j.progress.start(j.written)
	return err
}

func (j *restoration) run(ctx context.Context, t tuning) error {
	if err := j.eachWindow(ctx, t.Window, j.write, func(w *window) error { return j.finish(ctx, w) }); err != nil {
		return err
	}
	if err := j.zeroUpTo(ctx, span.Blocks(j.manifest.Size)); err != nil {
		return err
	}
	if len(j.lost.Set()) > 0 && j.wasDeleted(ctx) {
		return fault.Damagedf("the backup is gone")
	}
	return j.target.Commit()
}

func (j *restoration) write(ctx context.Context, w *window) error {
	return j.packs.Read(ctx, w.extents, pack.Receiver{
		Data: func(blocks span.Span, data []byte) error {
			j.progress.add(int64(len(data)))
			return j.target.Write(blocks, data)
		},
		Lost: func(e pack.Extent, cause error) error {
			if !j.Salvage {
				return j.errLost(e, cause)
			}
			_, length := e.Bytes(j.manifest.Size)
			j.mu.Lock()
			j.lost.Add(e.Span)
			j.written -= length
			j.mu.Unlock()
			return j.target.Zero(ctx, e.Span)
		},
	})
}

// finish zeroes the holes before and within a window.
func (j *restoration) finish(ctx context.Context, w *window) error {
	start := j.finished
	for _, e := range w.extents {
		if err := j.zeroUpTo(ctx, e.Start); err != nil {
			return err
		}
		j.finished = e.End
	}
	j.target.Written(span.Span{Start: start, End: j.finished})
	return nil
}

func (j *restoration) zeroUpTo(ctx context.Context, block int64) error {
	return j.target.Zero(ctx, span.Span{Start: j.finished, End: block})
}

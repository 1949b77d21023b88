package blockmap

import (
	"context"
	"errors"
	"sort"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/parallel"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

// Map is the content of one backup.
type Map struct {
	Runs   []Run
	Blocks int64
}

// Cursor yields, in order, the extents of a map that hold data. All other blocks are zero.
type Cursor struct {
	merged *merger
	blocks int64
}

// Open returns a cursor that starts at a block of m.
func (l *Loader) Open(ctx context.Context, m Map, from int64) (*Cursor, error) {
	merged, err := l.merge(ctx, m.Runs, from)
	return &Cursor{merged, m.Blocks}, err
}

// Next returns the next extent, or false after the last.
func (c *Cursor) Next(ctx context.Context) (pack.Extent, bool, error) {
	for {
		e, ok, err := c.merged.next(ctx)
		switch {
		case !ok:
			return e, false, err
		case e.Pack == nil:
		case e.End > c.blocks:
			return e, false, fault.Damagedf("a map holds data past the end of its volume")
		default:
			return e, true, nil
		}
	}
}

// Walk visits every extent of m that holds data.
func (l *Loader) Walk(ctx context.Context, m Map, visit func(pack.Extent) error) error {
	cursor, err := l.Open(ctx, m, 0)
	if err != nil {
		return err
	}
	for {
		e, ok, err := cursor.Next(ctx)
		if !ok {
			return err
		}
		if err := visit(e); err != nil {
			return err
		}
	}
}

// merger lays runs over each other.
type merger struct {
	runs     []*runCursor // newest first
	position int64
}

func (l *Loader) merge(ctx context.Context, runs []Run, from int64) (*merger, error) {
	m := &merger{runs: make([]*runCursor, len(runs)), position: from}
	for i, run := range runs {
		first := sort.Search(len(run), func(i int) bool { return run[i].End > from })
		m.runs[len(runs)-1-i] = &runCursor{loader: l, unread: run[first:]}
	}
	return m, parallel.Each(ctx, parallel.Requests, m.runs, func(ctx context.Context, r *runCursor) error {
		return r.advance(ctx)
	})
}

func (m *merger) next(ctx context.Context) (pack.Extent, bool, error) {
	for m.position < span.MaxBlocks {
		newerStart := int64(span.MaxBlocks)
		for _, r := range m.runs {
			for r.head.End <= m.position {
				if err := r.advance(ctx); err != nil {
					return pack.Extent{}, false, err
				}
			}
			if r.head.Start <= m.position {
				e := r.head.Cut(m.position, min(r.head.End, newerStart))
				m.position = e.End
				return e, true, nil
			}
			newerStart = min(newerStart, r.head.Start)
		}
		m.position = newerStart
	}
	return pack.Extent{}, false, nil
}

// runCursor holds one segment of a run at a time.
type runCursor struct {
	loader  *Loader
	unread  Run
	segment Segment
	decoder *decoder
	head    pack.Extent // starts at span.MaxBlocks after the last
}

func (r *runCursor) advance(ctx context.Context) error {
	for r.decoder == nil || r.decoder.done() {
		if len(r.unread) == 0 {
			r.head = pack.Extent{Span: span.Span{Start: span.MaxBlocks, End: span.MaxBlocks}}
			return nil
		}
		r.segment, r.unread = r.unread[0], r.unread[1:]
		plain, err := r.loader.load(ctx, r.segment)
		if err != nil {
			return err
		}
		if r.decoder, err = newDecoder(plain); err != nil {
			return r.loader.damaged(r.segment, err)
		}
	}
	e, err := r.decoder.next()
	if err == nil && (e.Start < r.head.End || e.End > r.segment.End) {
		err = errors.New("it overlaps another segment")
	}
	if err != nil {
		return r.loader.damaged(r.segment, err)
	}
	r.head = e
	return nil
}

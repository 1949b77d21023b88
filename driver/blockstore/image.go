package blockstore

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sort"
	"sync"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/span"
)

// cachedPages lets two readers each have a page and the one after it.
const cachedPages = 4

// Image is a backup opened for reading at any offset, from many goroutines. It checks every block,
// and reads ahead for those who go in ascending order.
type Image struct {
	content content
	ctx     context.Context
	close   func()
	// bounds divides the backup's data into pages, each of which starts and ends with data.
	bounds  []span.Span
	loading sync.WaitGroup

	mu    sync.Mutex
	pages []*page // most recently used last
}

// page is the data within one of an Image's bounds, without the holes.
type page struct {
	number  int
	loaded  chan struct{}
	err     error
	extents []pack.Extent
	starts  []int64 // of each extent in data
	data    []byte
}

// OpenImage opens a backup, which prune then leaves alone until Close. Cancelling ctx ends all reads.
func (r *Repository) OpenImage(ctx context.Context, ref Ref) (*Image, error) {
	c, release, err := r.open(ctx, ref)
	if err != nil {
		return nil, err
	}
	image := &Image{content: c}
	size := r.tuning.Window
	size.Blocks = r.tuning.imageBlocks
	err = c.maps.Windows(ctx, c.manifest.Map(), size, func(extents []pack.Extent) error {
		image.bounds = append(image.bounds, span.Span{Start: extents[0].Start, End: extents[len(extents)-1].End})
		return nil
	})
	if err != nil {
		defer release()
		return nil, c.explain(ctx, err)
	}
	ctx, cancel := context.WithCancel(ctx)
	image.ctx, image.close = ctx, sync.OnceFunc(func() {
		cancel()
		image.loading.Wait()
		release()
	})
	return image, nil
}

// Size is the volume's length in bytes.
func (im *Image) Size() int64 { return im.content.manifest.Size }

// Close releases the backup. It must not overlap a read.
func (im *Image) Close() error {
	im.close()
	return nil
}

// NextData returns the first offset, from the given one on, that is not in a hole, or else Size.
func (im *Image) NextData(offset int64) (int64, error) {
	block := offset / span.BlockSize
	n := im.pageAt(block)
	if n == len(im.bounds) {
		return im.Size(), nil
	}
	next := im.bounds[n].Start
	if next < block {
		p, err := im.page(n)
		if err != nil {
			return 0, err
		}
		next = p.extents[p.extentAt(block)].Start
	}
	return min(max(offset, next*span.BlockSize), im.Size()), nil
}

// ReadAt implements io.ReaderAt.
func (im *Image) ReadAt(buffer []byte, offset int64) (n int, err error) {
	if offset < 0 {
		return 0, errors.New("reading a backup at a negative offset")
	}
	if rest := max(0, im.Size()-offset); rest < int64(len(buffer)) {
		buffer, err = buffer[:rest], io.EOF
	}
	clear(buffer)
	blocks := span.Covering(offset, int64(len(buffer)))
	for n := im.pageAt(blocks.Start); n < len(im.bounds) && im.bounds[n].Start < blocks.End; n++ {
		p, err := im.page(n)
		if err != nil {
			return 0, err
		}
		for i := p.extentAt(blocks.Start); i < len(p.extents) && p.extents[i].Start < blocks.End; i++ {
			data := p.data[p.starts[i]:][:p.extents[i].Len()*span.BlockSize]
			at := p.extents[i].Start*span.BlockSize - offset
			copy(buffer[max(at, 0):], data[max(-at, 0):])
		}
	}
	return len(buffer), err
}

// pageAt returns the first page that ends after a block, and extentAt the first extent.
func (im *Image) pageAt(block int64) int {
	return sort.Search(len(im.bounds), func(n int) bool { return im.bounds[n].End > block })
}

func (p *page) extentAt(block int64) int {
	return sort.Search(len(p.extents), func(i int) bool { return p.extents[i].End > block })
}

func (im *Image) page(n int) (*page, error) {
	p := im.request(n)
	if n+1 < len(im.bounds) {
		im.request(n + 1)
	}
	<-p.loaded
	return p, p.err
}

// request returns a page from the cache, or starts to load it.
func (im *Image) request(n int) *page {
	im.mu.Lock()
	defer im.mu.Unlock()
	p := &page{number: n, loaded: make(chan struct{})}
	if i := slices.IndexFunc(im.pages, func(p *page) bool { return p.number == n }); i >= 0 {
		p = im.pages[i]
		im.pages = slices.Delete(im.pages, i, i+1)
	} else {
		im.pages = slices.Delete(im.pages, 0, max(0, len(im.pages)+1-cachedPages))
		im.loading.Go(func() {
			defer close(p.loaded)
			p.err = im.content.explain(im.ctx, im.load(p, im.bounds[n]))
		})
	}
	im.pages = append(im.pages, p)
	return p
}

func (im *Image) load(p *page, bounds span.Span) error {
	c := im.content
	cursor, err := c.maps.Open(im.ctx, c.manifest.Map(), bounds.Start)
	if err != nil {
		return err
	}
	var size int64
	for end := bounds.Start; end < bounds.End; {
		e, ok, err := cursor.Next(im.ctx)
		if !ok {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		end = min(e.End, bounds.End)
		p.extents, p.starts = append(p.extents, e.Cut(e.Start, end)), append(p.starts, size)
		size += (end - e.Start) * span.BlockSize
	}
	p.data = make([]byte, size)
	return c.packs.Read(im.ctx, p.extents, pack.Receiver{Lost: c.errLost, Data: func(blocks span.Span, data []byte) error {
		i := p.extentAt(blocks.Start)
		copy(p.data[p.starts[i]+(blocks.Start-p.extents[i].Start)*span.BlockSize:], data)
		return nil
	}})
}

package blockstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/blockmap"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/catalog"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/pack"
)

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

// open finds a backup, which prune then leaves alone until release is called.
func (r *Repository) open(ctx context.Context, ref Ref) (_ content, release func(), _ error) {
	volume, m, err := r.find(ctx, ref)
	if release = func() {}; err == nil && !r.readOnly {
		release, err = volume.Pin(ctx, m.ID, r.tuning.Heartbeat)
	}
	return newContent(volume, m), release, err
}

// explain tells damage from objects that are missing for a good reason.
func (c content) explain(ctx context.Context, err error) error {
	if fault.IsDamage(err) && c.wasDeleted(ctx) {
		return fault.Errorf(ErrNotFound, "the backup %s/%s was deleted while it was being read", c.volume.Name, c.manifest.Name)
	}
	return err
}

func (c content) wasDeleted(ctx context.Context) bool {
	_, err := c.volume.Live(ctx, c.manifest.ID)
	return errors.Is(err, ErrNotFound)
}

func (c content) errLost(e pack.Extent, cause error) error {
	offset, _ := e.Bytes(c.manifest.Size)
	return fmt.Errorf("%w: %w", fault.Errorf(ErrDataLost, "the data of %s/%s at offset %d is lost", c.volume.Name, c.manifest.Name, offset), cause)
}

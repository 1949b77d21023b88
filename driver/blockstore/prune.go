package blockstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/keyring"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/prune"
)

const (
	// DefaultReaderDelay stands in for a ReaderDelay of zero.
	DefaultReaderDelay = time.Hour
	// NoReaderDelay is the ReaderDelay that takes a deleted backup's data at once.
	NoReaderDelay time.Duration = -1
	// DefaultAbandonAfter stands in for an AbandonAfter of zero.
	DefaultAbandonAfter = time.Hour
)

// PruneOptions say how patient a prune is.
type PruneOptions struct {
	DryRun bool
	// ReaderDelay keeps a deleted backup's data this long, for readers with read-only keys, which
	// cannot announce themselves. Zero is DefaultReaderDelay.
	ReaderDelay time.Duration
	// AbandonAfter is how long a backup or restore may be silent before prune takes it for dead. They
	// report every minute. Too short a time loses no data: it fails the running backup.
	AbandonAfter time.Duration
}

// PruneResult says what a prune did, or in a dry run would do.
type PruneResult struct {
	ObjectsDeleted int64 `json:"objectsDeleted"`
	BytesDeleted   int64 `json:"bytesDeleted"`
	// Abandoned counts the dead backups and restores that were retired.
	Abandoned int `json:"abandoned"`
	// Waiting counts the deleted backups that were kept for ReaderDelay or for something running.
	Waiting int `json:"waiting"`
	// Versioned says that the bucket keeps deleted objects, until a lifecycle rule frees their space.
	Versioned bool `json:"versioned,omitempty"`
}

// Prune deletes what no backup needs. It is safe beside backups, restores and other prunes. It leaves
// alone a volume whose metadata is damaged, prunes the others, and then returns the result and an
// error that matches ErrDamaged.
func (r *Repository) Prune(ctx context.Context, opts PruneOptions) (PruneResult, error) {
	if r.readOnly && !opts.DryRun {
		return PruneResult{}, ErrReadOnly
	}
	if opts.ReaderDelay < NoReaderDelay || opts.AbandonAfter < 0 {
		return PruneResult{}, errors.New("the times that prune waits cannot be negative")
	}
	marker, err := r.store.Protection(ctx, keyring.MarkerKey)
	if err != nil {
		return PruneResult{}, err
	}
	var total prune.Result
	err = r.pruneVolumes(ctx, opts, &total)
	if !opts.DryRun && (err == nil || fault.IsDamage(err)) {
		err = cmp.Or(r.pruneGroups(ctx), err)
	}
	return PruneResult{total.Objects, total.Bytes, total.Abandoned, total.Waiting, marker.Versioned}, err
}

func (r *Repository) pruneVolumes(ctx context.Context, opts PruneOptions, total *prune.Result) error {
	options := prune.Options{DryRun: opts.DryRun, SilentSince: r.now().Add(-cmp.Or(opts.AbandonAfter, DefaultAbandonAfter))}
	if opts.ReaderDelay != NoReaderDelay {
		options.DeletedBefore = r.now().Add(-cmp.Or(opts.ReaderDelay, DefaultReaderDelay))
	}
	names, err := r.volumeNames(ctx, "")
	if err != nil {
		return err
	}
	var damage []error
	for _, name := range names {
		if err := prune.Volume(ctx, r.volume(name), options, total); fault.IsDamage(err) {
			damage = append(damage, fmt.Errorf("the volume %s was not pruned; verify it, and delete the backups that cannot be read: %w", name, err))
		} else if err != nil {
			return fmt.Errorf("pruning the volume %s: %w", name, err)
		}
	}
	return summarize(damage)
}

// pruneGroups keeps a record while any member is left, so that an interrupted DeleteGroup can be repeated.
func (r *Repository) pruneGroups(ctx context.Context) error {
	groups, _, err := r.groups().List(ctx)
	for _, g := range groups {
		if err == nil && g.Present == 0 {
			err = r.groups().Forget(ctx, g.ID)
		}
	}
	return err
}

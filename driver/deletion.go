package driver

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/params"
	"github.com/cistern-storage/cistern/driver/internal/records"
	"github.com/cistern-storage/cistern/internal/cosiext"
)

// errNotOwner is the outcome of deleting a bucket that was made for somebody else. Nothing was touched.
var errNotOwner = errors.New("the driver has no record of making it for this Bucket")

func (d *Driver) deleteBucket(ctx context.Context, id string, parameters map[string]string, ext cosiext.Request) error {
	if d.checkBucketID(id) != nil {
		return errNotOwner
	}
	return d.records.Buckets.Update(ctx, id, func(ctx context.Context, r *bucketRecord) error {
		recorded := r.Exists() && r.Value.Owner == ownerOf(ext)
		if !recorded && (!ext.Provisioned || madeForAnother(r, ownerOf(ext))) {
			return errNotOwner
		}
		exists, err := d.backend.Buckets.Exists(ctx, id)
		switch {
		case errors.Is(err, backend.ErrNameTaken) && r.Value.Phase == records.Creating:
		case err != nil:
			return err
		case exists && (!recorded || r.Value.Phase == records.Found):
			return cannotDelete(id)
		case !recorded:
			return nil
		case exists:
			if err := d.removeBucket(ctx, id, parameters, ext); err != nil {
				return err
			}
		}
		if confirm := d.backend.ConfirmDeleted; confirm != nil {
			if err := confirm(ctx, id); err != nil {
				return err
			}
		}
		return r.Delete(ctx)
	})
}

func cannotDelete(id string) error {
	return refuse(codes.FailedPrecondition, "bucket %s stays, because %v: delete it on the back end", id, errNotOwner)
}

func (d *Driver) removeBucket(ctx context.Context, id string, parameters map[string]string, ext cosiext.Request) error {
	err := d.backend.Buckets.Delete(ctx, id)
	if !errors.Is(err, backend.ErrNotEmpty) {
		return err
	}
	purge, err := params.DeleteContents(parameters, ext.Overrides)
	if err != nil {
		return invalid(err)
	}
	if !purge {
		return refuse(codes.FailedPrecondition, "bucket %s is not empty, so it stays: remove its objects and their versions, "+
			"or have an administrator annotate the Bucket override.cistern.dev/deleteContents=true to delete them", id)
	}
	if err = d.backend.Buckets.Empty(ctx, id); err == nil {
		err = d.backend.Buckets.Delete(ctx, id)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return refuse(codes.Unavailable, "bucket %s is still being emptied: the next attempt goes on with it", id)
	case errors.Is(err, backend.ErrLocked):
		return refuse(codes.FailedPrecondition, "bucket %s stays while %v: wait until their retention ends", id, err)
	case errors.Is(err, backend.ErrNotEmpty):
		return refuse(codes.FailedPrecondition, "bucket %s still has objects after it was emptied: stop whatever writes to it or holds its objects", id)
	}
	return err
}

package driver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/params"
	"github.com/cistern-storage/cistern/driver/internal/policy"
	"github.com/cistern-storage/cistern/driver/internal/records"
	"github.com/cistern-storage/cistern/internal/cosiext"
)

const maxBuckets = 128

// accountID leaves room, in the 64 characters of an IAM user's name, for what userName adds.
var accountID = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,45}$`)

type accountRecord = records.Record[records.Account]

// grantRequest asks for an account with a key or, if serviceAccount is set, without one.
type grantRequest struct {
	id             string
	grants         []policy.Grant
	serviceAccount string
	parameters     map[string]string
	ext            cosiext.Request
}

// userName has a prefix that keeps the driver away from users that it did not make.
func userName(account string, generation int64) string {
	return fmt.Sprintf("cistern-%s-%d", account, generation)
}

func (d *Driver) checkGrant(req grantRequest) error {
	switch {
	case !accountID.MatchString(req.id):
		return refuse(codes.InvalidArgument, "account %.100q is not 1 to 46 letters, digits, hyphens, dots and underscores, starting with a letter or digit", req.id)
	case len(req.grants) == 0 || len(req.grants) > maxBuckets:
		return refuse(codes.InvalidArgument, "the access names %d buckets: name 1 to %d", len(req.grants), maxBuckets)
	case req.ext.OldestGeneration < 0 || req.ext.OldestGeneration > req.ext.Generation:
		return refuse(codes.InvalidArgument, "the oldest generation is %d: it must be from 0 to the generation, %d", req.ext.OldestGeneration, req.ext.Generation)
	}
	for _, g := range req.grants {
		if err := d.checkBucketID(g.Bucket); err != nil {
			return err
		}
		if g.Modes == (policy.Modes{}) {
			return refuse(codes.InvalidArgument, "the access asks for nothing on bucket %s: set at least one access mode", g.Bucket)
		}
	}
	if req.serviceAccount != "" {
		if err := d.checkServiceAccount(req); err != nil {
			return err
		}
	}
	return invalid(params.CheckAccess(req.parameters))
}

// grant returns the key of the requested generation, or none for a ServiceAccount.
func (d *Driver) grant(ctx context.Context, ring records.Keyring, req grantRequest) (key backend.Key, err error) {
	if err := d.checkGrant(req); err != nil {
		return key, err
	}
	err = d.records.Accounts.Update(ctx, req.id, func(ctx context.Context, r *accountRecord) error {
		if r.Exists() && (r.Value.ServiceAccount != req.serviceAccount || req.serviceAccount != "" && r.Value.Namespace != req.ext.Namespace) {
			return refuse(codes.AlreadyExists, "account %s was granted with another kind of authentication or ServiceAccount: make a new access", req.id)
		}
		// Once its successor is out, an old key goes whatever else is wrong, such as a lost bucket.
		if _, issued := r.Value.Keys[req.ext.OldestGeneration]; issued {
			if err := d.retireKeys(ctx, r, req); err != nil {
				return err
			}
		}
		buckets := bucketsOf(req.grants)
		if err := d.requireBuckets(ctx, buckets); err != nil {
			return err
		}
		r.Value.Driver, r.Value.Namespace, r.Value.Access = d.options.Name, req.ext.Namespace, req.ext.Name
		r.Value.Buckets, r.Value.ServiceAccount = buckets, req.serviceAccount
		if req.serviceAccount != "" {
			if err := r.Save(ctx); err != nil {
				return err
			}
			return d.setServiceAccountShare(ctx, req.id, r.Value, req.grants)
		}
		key, err = d.grantKeys(ctx, ring, r, req)
		return err
	})
	if errors.Is(err, backend.ErrTooManyBuckets) {
		return key, refuse(codes.FailedPrecondition, "%v: name fewer buckets, counting those of all accesses that share a ServiceAccount", err)
	}
	return key, err
}

func bucketsOf(grants []policy.Grant) []string {
	buckets := make([]string, len(grants))
	for i, g := range grants {
		buckets[i] = g.Bucket
	}
	slices.Sort(buckets)
	return slices.Compact(buckets)
}

func (d *Driver) requireBuckets(ctx context.Context, buckets []string) error {
	_, err := inParallel(ctx, buckets, func(ctx context.Context, id string) (*struct{}, error) { return nil, d.requireBucket(ctx, id) })
	return err
}

// grantKeys records first, then makes the live generations work, and retires the others last.
func (d *Driver) grantKeys(ctx context.Context, ring records.Keyring, r *accountRecord, req grantRequest) (backend.Key, error) {
	wanted := req.ext.Generation
	if wanted < r.Value.Oldest {
		return backend.Key{}, refuse(codes.FailedPrecondition, "key %d of account %s was retired and cannot come back: ask for key %d or a later one", wanted, req.id, r.Value.Oldest)
	}
	r.Value.Oldest = max(r.Value.Oldest, req.ext.OldestGeneration)
	keys, err := openKeys(ring, req.id, &r.Value)
	if err != nil {
		return backend.Key{}, err
	}
	remember := func(generation int64, key backend.Key) {
		keys[generation] = key
		r.Value.Keys[generation] = ring.Seal(userName(req.id, generation), key)
	}
	if !r.Exists() && wanted > 0 {
		// The record was lost. The key before this one may still have a user, which must retire too.
		r.Value.Keys[wanted-1] = nil
	}
	if _, ok := keys[wanted]; !ok {
		remember(wanted, d.backend.Users.NewKey(userName(req.id, wanted)))
	}
	if err := r.Save(ctx); err != nil {
		return backend.Key{}, err
	}
	for _, generation := range slices.Sorted(maps.Keys(keys)) {
		user := backend.User{Name: userName(req.id, generation), Key: keys[generation], Grants: req.grants}
		if err := d.backend.Users.Ensure(ctx, user, func(picked backend.Key) error {
			remember(generation, picked)
			return r.Save(ctx)
		}); err != nil {
			return backend.Key{}, err
		}
	}
	if err := d.undoIfOvertaken(ctx, req.id, slices.Sorted(maps.Keys(keys))); err != nil {
		return backend.Key{}, err
	}
	return keys[wanted], d.retireKeys(ctx, r, req)
}

// undoIfOvertaken is for a replica that stalled while its successor revoked or
// retired a key. It has just made that key's user again, and nobody else would know.
func (d *Driver) undoIfOvertaken(ctx context.Context, id string, generations []int64) error {
	now, err := d.records.Accounts.Read(ctx, id)
	if err != nil {
		return err
	}
	for _, generation := range generations {
		if !now.Exists() || generation < now.Value.Oldest {
			if err := d.backend.Users.Remove(ctx, userName(id, generation)); err != nil {
				return err
			}
			err = fmt.Errorf("reading the record of account %s again: %w", id, records.ErrConflict)
		}
	}
	return err
}

// retireKeys records that old generations are gone before it removes them, so that no later call restores one.
func (d *Driver) retireKeys(ctx context.Context, r *accountRecord, req grantRequest) error {
	r.Value.Oldest = max(r.Value.Oldest, req.ext.OldestGeneration)
	if err := r.Save(ctx); err != nil {
		return err
	}
	for _, generation := range slices.Sorted(maps.Keys(r.Value.Keys)) {
		if generation < r.Value.Oldest {
			if err := d.backend.Users.Remove(ctx, userName(req.id, generation)); err != nil {
				return err
			}
			delete(r.Value.Keys, generation)
		}
	}
	return r.Save(ctx)
}

// openKeys returns the keys that may work, and seals again those that an earlier driver key sealed.
func openKeys(ring records.Keyring, id string, account *records.Account) (map[int64]backend.Key, error) {
	if account.Keys == nil {
		account.Keys = map[int64][]byte{}
	}
	keys := map[int64]backend.Key{}
	for _, generation := range slices.Sorted(maps.Keys(account.Keys)) {
		if generation < account.Oldest || account.Keys[generation] == nil {
			continue
		}
		user := userName(id, generation)
		key, stale, err := ring.Open(user, account.Keys[generation])
		if err != nil {
			return nil, err
		}
		if keys[generation] = key; stale {
			account.Keys[generation] = ring.Seal(user, key)
		}
	}
	return keys, nil
}

// reseal brings each of its records under the first driver key, also those whose accesses are gone.
func (d *Driver) reseal(ctx context.Context, ring records.Keyring) error {
	ids, err := d.records.Accounts.IDs(ctx)
	if err != nil {
		return err
	}
	var unopened []error
	for _, id := range ids {
		err := d.records.Accounts.Update(ctx, id, func(ctx context.Context, r *accountRecord) error {
			// Drivers that share the state bucket have keys of their own.
			if r.Value.Driver != d.options.Name {
				return nil
			}
			if _, err := openKeys(ring, id, &r.Value); err != nil {
				return err
			}
			return r.Save(ctx)
		})
		if errors.Is(err, records.ErrSealed) || errors.Is(err, records.ErrUnreadable) {
			unopened = append(unopened, err)
		} else if err != nil {
			return err
		}
	}
	if len(unopened) > 0 {
		return fmt.Errorf("%d of %d records cannot be opened, such as: %w", len(unopened), len(ids), unopened[0])
	}
	return nil
}

// revoke needs no driver key, so an access can be deleted even if that is lost.
// It goes by the request as well as the record, which may have been lost.
func (d *Driver) revoke(ctx context.Context, id, serviceAccount string, ext cosiext.Request) error {
	if !accountID.MatchString(id) {
		// No grant took such an ID.
		return nil
	}
	return d.records.Accounts.Update(ctx, id, func(ctx context.Context, r *accountRecord) error {
		generations := slices.AppendSeq([]int64{ext.OldestGeneration, ext.Generation}, maps.Keys(r.Value.Keys))
		slices.Sort(generations)
		for _, generation := range slices.Compact(generations) {
			if err := d.backend.Users.Remove(ctx, userName(id, generation)); err != nil {
				return err
			}
		}
		if !r.Exists() && d.checkServiceAccount(grantRequest{serviceAccount: serviceAccount, ext: ext}) == nil {
			r.Value.Namespace, r.Value.ServiceAccount = ext.Namespace, serviceAccount
		}
		if r.Value.ServiceAccount != "" {
			if err := d.dropServiceAccountShare(ctx, id, r.Value, ext.Provisioned); err != nil {
				return err
			}
		}
		return r.Delete(ctx)
	})
}

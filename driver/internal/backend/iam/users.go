package iam

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/backend/s3"
	"github.com/cistern-storage/cistern/driver/internal/policy"
)

const (
	noSuchEntity = "NoSuchEntity"
	// settleTime is twice as long as a new key is known to take before it works.
	settleTime = 30 * time.Second
	// lostAfter is how long a recorded key must stay unlisted before it counts as lost, and is replaced.
	lostAfter = 3 * time.Second
)

type users struct {
	api     *iam.Client
	s3      *s3.Client
	dialect policy.Dialect
	// aws is false for SeaweedFS, which lacks groups, policy versions and exact inline policies.
	aws            bool
	path, boundary string
}

// settle repeats an idempotent pass while IAM's answers contradict its recent changes.
func settle(ctx context.Context, user string, pass func(waited time.Duration) error) error {
	start := time.Now()
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := pass(time.Since(start))
		switch backend.Code(err) {
		case "LimitExceeded":
			return fmt.Errorf("setting up user %s: %w", user, backend.ErrAccountLimit)
		case noSuchEntity, "EntityAlreadyExists", "DeleteConflict", "ConcurrentModification", "EntityTemporarilyUnmodifiable":
		default:
			if !errors.Is(err, backend.ErrUnsettled) {
				return err
			}
		}
		if time.Since(start) > settleTime {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

func (users) NewKey(string) backend.Key { return backend.Key{} }

func (c users) Ensure(ctx context.Context, u backend.User, record func(backend.Key) error) error {
	var newUser, newKey bool
	return settle(ctx, u.Name, func(waited time.Duration) error {
		created, err := c.ensureUser(ctx, u.Name)
		if newUser = newUser || created; err != nil {
			return err
		}
		// Rights come first: SeaweedFS lets a key without a policy do anything, unless told otherwise.
		if err := c.ensurePolicies(ctx, u); err != nil {
			return err
		}
		listed, err := c.keepOnlyKey(ctx, u.Name, u.Key.ID)
		if err != nil {
			return err
		}
		unsettled := fmt.Errorf("waiting for the key of user %s: %w", u.Name, backend.ErrUnsettled)
		if listed {
			// Applications drop their old key when they get this one, so it must work by then.
			if accepted, err := c.s3.Accepts(ctx, u); err != nil || accepted {
				return err
			}
			return unsettled
		}
		if newKey || c.aws && u.Key.ID != "" && !newUser && waited < lostAfter {
			return unsettled
		}
		out, err := c.api.CreateAccessKey(ctx, &iam.CreateAccessKeyInput{UserName: &u.Name})
		if err != nil {
			return backend.Failed(err, "making a key for user "+u.Name)
		}
		u.Key, newKey = backend.Key{ID: aws.ToString(out.AccessKey.AccessKeyId), Secret: aws.ToString(out.AccessKey.SecretAccessKey)}, true
		// The next pass also removes the twin that a repeated request may have made.
		return cmp.Or(record(u.Key), unsettled)
	})
}

func (c users) ensureUser(ctx context.Context, name string) (created bool, err error) {
	out, err := c.api.GetUser(ctx, &iam.GetUserInput{UserName: &name})
	if backend.Code(err) == noSuchEntity {
		input := &iam.CreateUserInput{UserName: &name, Path: &c.path}
		if c.boundary != "" {
			input.PermissionsBoundary = &c.boundary
		}
		_, err = c.api.CreateUser(ctx, input)
		return err == nil, backend.Failed(err, "making user "+name)
	}
	if err != nil {
		return false, backend.Failed(err, "reading user "+name)
	}
	if have := out.User.PermissionsBoundary; c.boundary != "" && (have == nil || aws.ToString(have.PermissionsBoundaryArn) != c.boundary) {
		_, err = c.api.PutUserPermissionsBoundary(ctx, &iam.PutUserPermissionsBoundaryInput{UserName: &name, PermissionsBoundary: &c.boundary})
	}
	return false, backend.Failed(err, "setting the permissions boundary of user "+name)
}

// keepOnlyKey removes the user's other keys, and reports whether it has this one.
func (c users) keepOnlyKey(ctx context.Context, user, id string) (listed bool, err error) {
	keys, err := all(ctx, iam.NewListAccessKeysPaginator(c.api, &iam.ListAccessKeysInput{UserName: &user}),
		func(page *iam.ListAccessKeysOutput) []types.AccessKeyMetadata { return page.AccessKeyMetadata })
	if err != nil {
		return false, backend.Failed(err, "listing the keys of user "+user)
	}
	for _, key := range keys {
		wanted := aws.ToString(key.AccessKeyId) == id
		switch listed = listed || wanted; {
		case !wanted:
			_, err = c.api.DeleteAccessKey(ctx, &iam.DeleteAccessKeyInput{UserName: &user, AccessKeyId: key.AccessKeyId})
		case key.Status != types.StatusTypeActive:
			_, err = c.api.UpdateAccessKey(ctx, &iam.UpdateAccessKeyInput{UserName: &user, AccessKeyId: &id, Status: types.StatusTypeActive})
		}
		if err != nil {
			return false, backend.Failed(err, "changing the keys of user "+user)
		}
	}
	return listed, nil
}

// Remove ends with deletions whatever the listings said: a listing may be
// stale, but IAM refuses to delete a user that still has something.
func (c users) Remove(ctx context.Context, user string) error {
	return settle(ctx, user, func(time.Duration) error {
		if _, err := c.keepOnlyKey(ctx, user, ""); unlessAbsent(err) != nil {
			return err
		}
		if _, err := c.keepOnlyRights(ctx, user, false, nil); unlessAbsent(err) != nil {
			return err
		}
		if err := c.deleteManaged(ctx, user); err != nil {
			return err
		}
		_, err := c.api.DeleteUser(ctx, &iam.DeleteUserInput{UserName: &user})
		return backend.Failed(unlessAbsent(err), "removing user "+user)
	})
}

func unlessAbsent(err error) error {
	if backend.Code(err) == noSuchEntity {
		return nil
	}
	return err
}

type paginator[Page any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*iam.Options)) (Page, error)
}

// all gathers every page of a listing. IAM may cut a page short at any length.
func all[Page, Item any](ctx context.Context, pages paginator[Page], items func(Page) []Item) ([]Item, error) {
	var found []Item
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		found = append(found, items(page)...)
	}
	return found, nil
}

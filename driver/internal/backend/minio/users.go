package minio

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/internal/miniopayload"
)

const (
	noSuchUser = "XMinioAdminNoSuchUser"
	enabled    = "enabled"
	// maxPolicies is enough for the 128 buckets of a grant, each with other modes.
	maxPolicies = 4
)

type userInfo struct {
	Status     string
	PolicyName string
	MemberOf   []string
}

func (admin) NewKey(user string) backend.Key { return backend.RandomKey(user) }

func (a admin) Ensure(ctx context.Context, u backend.User, _ func(backend.Key) error) error {
	docs := dialect.Split(u.Grants, policyLimit)
	if len(docs) > maxPolicies {
		return backend.ErrTooManyBuckets
	}
	if err := a.requireIdentities(ctx); err != nil {
		return err
	}
	policies := backend.PolicyNames(u.Name, len(docs))
	for i, doc := range docs {
		if err := a.ensurePolicy(ctx, policies[i], doc); err != nil {
			return err
		}
	}
	info, err := a.readUser(ctx, u.Name)
	if err != nil {
		return err
	}
	if info.Status != enabled {
		if err := a.putUser(ctx, u.Key); err != nil {
			return err
		}
	}
	if err := a.attach(ctx, u.Name, strings.FieldsFunc(info.PolicyName, func(r rune) bool { return r == ',' }), policies); err != nil {
		return err
	}
	if info.Status != enabled {
		return nil
	}
	// MinIO never shows a secret, so only using it tells whether it was changed.
	if accepted, err := a.s3.Accepts(ctx, u); err != nil || accepted {
		return err
	}
	return a.putUser(ctx, u.Key)
}

func (a admin) findUser(ctx context.Context, name string) (info userInfo, found bool, err error) {
	info, err = get[userInfo](ctx, a, "user-info", url.Values{"accessKey": {name}})
	if backend.Code(err) == noSuchUser {
		return userInfo{}, false, nil
	}
	return info, err == nil, backend.Failed(err, "reading user "+name)
}

// readUser returns nothing for a user that does not exist. It removes one that
// was put in a group, whose rights it would share.
func (a admin) readUser(ctx context.Context, name string) (userInfo, error) {
	info, _, err := a.findUser(ctx, name)
	if len(info.MemberOf) > 0 {
		return userInfo{}, a.removeUser(ctx, name)
	}
	return info, err
}

func (a admin) putUser(ctx context.Context, key backend.Key) error {
	r := request(http.MethodPut, "add-user", url.Values{"accessKey": {key.ID}})
	r.Encode = miniopayload.Encrypt
	return backend.Failed(send(ctx, a, r, map[string]string{"secretKey": key.Secret, "status": enabled}), "writing user "+key.ID)
}

func (a admin) attach(ctx context.Context, user string, have, want []string) error {
	missing, extra := without(want, have), without(have, want)
	if len(missing)+len(extra) == 0 {
		return nil
	}
	query := url.Values{"policyName": {strings.Join(want, ",")}, "userOrGroup": {user}, "isGroup": {"false"}}
	_, err := a.conn.Do(ctx, request(http.MethodPut, "set-user-or-group-policy", query))
	// That call is deprecated. Its successor costs the server an Argon2 run, so it comes second.
	if f, ok := errors.AsType[*backend.Failure](err); ok && (f.Status == http.StatusUpgradeRequired || f.Status == http.StatusNotImplemented) {
		err = errors.Join(a.associate(ctx, "detach", user, extra), a.associate(ctx, "attach", user, missing))
	}
	return backend.Failed(err, "attaching policies to user "+user)
}

func (a admin) associate(ctx context.Context, verb, user string, policies []string) error {
	if len(policies) == 0 {
		return nil
	}
	r := request(http.MethodPost, "idp/builtin/policy/"+verb, nil)
	r.Header = http.Header{"Content-Type": {"application/octet-stream"}}
	r.Encode = miniopayload.Encrypt
	return send(ctx, a, r, struct {
		Policies []string `json:"policies"`
		User     string   `json:"user"`
	}{policies, user})
}

func without(all, these []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(these, s) })
}

func (a admin) Remove(ctx context.Context, user string) error {
	if err := a.requireIdentities(ctx); err != nil {
		return err
	}
	if err := a.removeUser(ctx, user); err != nil {
		return err
	}
	for _, name := range backend.PolicyNames(user, maxPolicies) {
		if err := a.removePolicy(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (a admin) removeUser(ctx context.Context, name string) error {
	_, err := a.conn.Do(ctx, request(http.MethodDelete, "remove-user", url.Values{"accessKey": {name}}))
	if backend.Code(err) != noSuchUser {
		return backend.Failed(err, "removing user "+name)
	}
	// One node of several may be starting. A lookup, unlike a removal, goes to its disks.
	_, found, err := a.findUser(ctx, name)
	if found {
		return fmt.Errorf("removing user %s: %w", name, backend.ErrUnsettled)
	}
	return err
}

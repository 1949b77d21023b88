package minio

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/policy"
)

const (
	policyLimit  = 20 << 10
	noSuchPolicy = "XMinioAdminNoSuchPolicy"
)

var dialect = policy.Dialect{
	NoCORS: true,
	// Otherwise an application could change its secret, or make child keys.
	DenyEverywhere: []string{"admin:CreateServiceAccount", "admin:CreateUser"},
}

// readPolicy returns a policy's document, or nothing if there is none.
func (a admin) readPolicy(ctx context.Context, name string) (string, error) {
	info, err := get[struct{ Policy json.RawMessage }](ctx, a, "info-canned-policy", url.Values{"name": {name}, "v": {"2"}})
	if backend.Code(err) == noSuchPolicy {
		return "", nil
	}
	return string(info.Policy), backend.Failed(err, "reading policy "+name)
}

func (a admin) ensurePolicy(ctx context.Context, name string, doc policy.Document) error {
	current, err := a.readPolicy(ctx, name)
	if err != nil || doc.Matches(current) {
		return err
	}
	err = send(ctx, a, request(http.MethodPut, "add-canned-policy", url.Values{"name": {name}}), doc)
	return backend.Failed(err, "writing policy "+name)
}

func (a admin) removePolicy(ctx context.Context, name string) error {
	if current, err := a.readPolicy(ctx, name); err != nil || current == "" {
		return err
	}
	_, err := a.conn.Do(ctx, request(http.MethodDelete, "remove-canned-policy", url.Values{"name": {name}}))
	return backend.Failed(err, "removing policy "+name)
}

// MinIO gives the holder of a token the one policy that is named after the token's subject.

func (a admin) HasRights(ctx context.Context, subject string) (bool, error) {
	if err := a.requireIdentities(ctx); err != nil {
		return false, err
	}
	current, err := a.readPolicy(ctx, subject)
	return current != "", err
}

func (admin) Fits(grants []policy.Grant) error {
	if len(dialect.Document(grants).String()) > policyLimit {
		return backend.ErrTooManyBuckets
	}
	return nil
}

func (a admin) SetRights(ctx context.Context, subject string, grants []policy.Grant) error {
	if err := a.requireIdentities(ctx); err != nil {
		return err
	}
	if len(grants) == 0 {
		return a.removePolicy(ctx, subject)
	}
	return a.ensurePolicy(ctx, subject, dialect.Document(grants))
}

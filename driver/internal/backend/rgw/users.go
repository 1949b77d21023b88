package rgw

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	awsiam "github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/backend/iam"
	"github.com/cistern-storage/cistern/driver/internal/policy"
)

const (
	noSuchUser = "NoSuchUser"
	// noBuckets forbids a user to create buckets. Zero would mean no limit.
	noBuckets = -1
)

var dialect = policy.Dialect{OwnerActions: []string{
	"s3:GetObject", "s3:GetObjectVersion", "s3:DeleteObject", "s3:DeleteObjectVersion",
	"s3:GetObjectAcl", "s3:GetObjectVersionAcl", "s3:PutObjectAcl", "s3:PutObjectVersionAcl",
	"s3:GetObjectTagging", "s3:PutObjectTagging", "s3:DeleteObjectTagging",
	"s3:GetObjectVersionTagging", "s3:PutObjectVersionTagging", "s3:DeleteObjectVersionTagging",
	"s3:GetObjectRetention", "s3:PutObjectRetention", "s3:GetObjectLegalHold", "s3:PutObjectLegalHold",
}}

type users struct {
	admin
	iam *awsiam.Client
}

type userInfo struct {
	Suspended  int
	MaxBuckets int `json:"max_buckets"`
	Keys       []struct {
		ID     string `json:"access_key"`
		Secret string `json:"secret_key"`
	}
	Caps []struct{}
}

func (i userInfo) hasOnly(key backend.Key) bool {
	return i.Suspended == 0 && i.MaxBuckets == noBuckets && len(i.Caps) == 0 && len(i.Keys) == 1 && backend.Key(i.Keys[0]) == key
}

func (users) NewKey(user string) backend.Key { return backend.RandomKey(user) }

// Ensure replaces a user that has drifted, since any change would erase its policy anyway.
func (c users) Ensure(ctx context.Context, u backend.User, _ func(backend.Key) error) error {
	info, err := backend.Decode[userInfo](c.call(ctx, http.MethodGet, "user", url.Values{"uid": {u.Name}}))
	if err != nil && backend.Code(err) != noSuchUser {
		return backend.Failed(err, "reading user "+u.Name)
	}
	doc := dialect.Document(u.Grants)
	if info.hasOnly(u.Key) {
		if err := iam.EnsureInline(ctx, c.iam, u.Name, doc); err != nil {
			return err
		}
		return iam.RemoveInline(ctx, c.iam, u.Name, true)
	}
	if err == nil {
		if err := c.Remove(ctx, u.Name); err != nil {
			return err
		}
	}
	if _, err := c.call(ctx, http.MethodPut, "user", url.Values{
		"uid": {u.Name}, "display-name": {u.Name}, "max-buckets": {strconv.Itoa(noBuckets)},
		"access-key": {u.Key.ID}, "secret-key": {u.Key.Secret},
	}); err != nil {
		return backend.Failed(err, "making user "+u.Name)
	}
	return iam.PutInline(ctx, c.iam, u.Name, doc)
}

func (c users) Remove(ctx context.Context, user string) error {
	_, err := c.call(ctx, http.MethodDelete, "user", url.Values{"uid": {user}})
	if backend.Code(err) == noSuchUser {
		return nil
	}
	return backend.Failed(err, "removing user "+user)
}

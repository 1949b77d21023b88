package s3

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/cistern-storage/cistern/driver/internal/backend"
)

// Get returns a small object and its ETag, which is empty if there is no such object.
func (c *Client) Get(ctx context.Context, bucket, key string) (data []byte, etag string, err error) {
	data, header, err := c.presigned(ctx, c.api, call{method: http.MethodGet, bucket: bucket, key: key})
	if backend.Code(err) == minio.NoSuchKey {
		return nil, "", nil
	}
	return data, etagOf(header), backend.Failed(err, "reading "+key)
}

// Put replaces the object that has the given ETag, or with none creates one.
// It returns the new ETag, or none if the object was not as expected.
func (c *Client) Put(ctx context.Context, bucket, key string, data []byte, etag string) (string, error) {
	condition := http.Header{"If-None-Match": {"*"}}
	if etag != "" {
		// Without quotes, which Ceph 16 would compare too. The library always adds them.
		condition = http.Header{"If-Match": {etag}}
	}
	_, header, err := c.presigned(ctx, c.api, call{method: http.MethodPut, bucket: bucket, key: key, header: condition, body: data})
	switch backend.Code(err) {
	case minio.PreconditionFailed, minio.NoSuchKey, "ConditionalRequestConflict":
		return "", nil
	}
	return etagOf(header), backend.Failed(err, "writing "+key)
}

// Remove deletes an object.
func (c *Client) Remove(ctx context.Context, bucket, key string) error {
	err := c.api.RemoveObject(ctx, bucket, key, minio.RemoveObjectOptions{})
	if absent(err) {
		return nil
	}
	return backend.Failed(err, "removing "+key)
}

// List returns what follows prefix in the keys that start with it.
func (c *Client) List(ctx context.Context, bucket, prefix string) ([]string, error) {
	var names []string
	for object := range c.api.ListObjectsIter(ctx, bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if object.Err != nil {
			return nil, backend.Failed(object.Err, "listing "+prefix)
		}
		names = append(names, strings.TrimPrefix(object.Key, prefix))
	}
	// The library ends a cancelled listing as if it were complete.
	return names, backend.Failed(ctx.Err(), "listing "+prefix)
}

func absent(err error) bool {
	code := backend.Code(err)
	return code == minio.NoSuchKey || code == minio.NoSuchBucket
}

func etagOf(header http.Header) string { return strings.Trim(header.Get("ETag"), `"`) }

type call struct {
	method, bucket, key, subresource string
	header                           http.Header
	body                             []byte
}

// presigned sends a request that the library addresses and signs but cannot send as it is.
func (c *Client) presigned(ctx context.Context, api *minio.Client, r call) ([]byte, http.Header, error) {
	// Long enough for the clock skew that servers allow other requests.
	const validity = 15 * time.Minute
	query := url.Values{}
	if r.subresource != "" {
		query.Set(r.subresource, "")
	}
	return backend.Send(c.transport, func() (*http.Request, error) {
		target, err := api.PresignHeader(ctx, r.method, r.bucket, r.key, validity, query, r.header)
		if err != nil {
			return nil, err
		}
		req, err := http.NewRequestWithContext(ctx, r.method, target.String(), bytes.NewReader(r.body))
		if err == nil && r.header != nil {
			req.Header = r.header
		}
		return req, err
	})
}

// Package s3 is the part of every back end that the S3 API covers: buckets,
// their settings, and the objects in which the driver keeps its records.
package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/cistern-storage/cistern/driver/internal/backend"
)

// Client calls the S3 API as the administrator. It implements backend.Buckets.
type Client struct {
	// SharedNames says that other accounts have buckets on the server, so
	// that being refused a bucket means that its name is taken.
	SharedNames bool

	conn      backend.Connection
	transport http.RoundTripper
	api       *minio.Client
}

// New makes a client without calling the server.
func New(conn backend.Connection) (*Client, error) {
	c := &Client{conn: conn, transport: definiteNotFound{conn.Transport("s3")}}
	var err error
	c.api, err = c.as(credentials.New(provider{conn.Credentials}))
	return c, err
}

func (c *Client) as(creds *credentials.Credentials) (*minio.Client, error) {
	api, err := minio.New(c.conn.Endpoint.Host, &minio.Options{
		Creds:      creds,
		Secure:     c.conn.Endpoint.Scheme == "https",
		Region:     c.conn.Region,
		Transport:  c.transport,
		MaxRetries: backend.Attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("making an S3 client for %s: %w", c.conn.Endpoint, err)
	}
	// Private networks reach AWS through the plain host names only.
	api.SetS3EnableDualstack(false)
	return api, nil
}

// Accepts reports whether the server lets u's key into the first of its buckets.
func (c *Client) Accepts(ctx context.Context, u backend.User) (bool, error) {
	api, err := c.as(credentials.NewStaticV4(u.Key.ID, u.Key.Secret, ""))
	if err != nil {
		return false, err
	}
	// Every grant allows this call. The library would answer it from its cache.
	_, _, err = c.presigned(ctx, api, call{method: http.MethodGet, bucket: u.Grants[0].Bucket, subresource: "location"})
	if f, ok := errors.AsType[*backend.Failure](err); ok && f.Status == http.StatusForbidden {
		return false, nil
	}
	return err == nil, backend.Failed(err, "trying the key")
}

// provider asks for the administrator's keys at each request, so that they can change.
type provider struct{ source aws.CredentialsProvider }

func (provider) IsExpired() bool { return true }

func (p provider) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return p.Retrieve()
}

func (p provider) Retrieve() (credentials.Value, error) {
	keys, err := p.source.Retrieve(context.Background())
	return credentials.Value{
		AccessKeyID:     keys.AccessKeyID,
		SecretAccessKey: keys.SecretAccessKey,
		SessionToken:    keys.SessionToken,
		SignerType:      credentials.SignatureV4,
	}, err
}

// definiteNotFound fails a 404 that did not come from an S3 server. A proxy
// that has lost its route answers so, and it must not read as a lost bucket.
type definiteNotFound struct{ next http.RoundTripper }

func (t definiteNotFound) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusNotFound || resp.Header.Get("X-Amz-Request-Id") != "" {
		return resp, err
	}
	return nil, errors.Join(errors.New("a 404 came from something that is not an S3 server"), resp.Body.Close())
}

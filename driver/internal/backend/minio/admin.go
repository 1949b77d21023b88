// Package minio is the back end for MinIO, through its admin API.
package minio

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/backend/s3"
)

type admin struct {
	conn backend.Connection
	s3   *s3.Client
}

// New makes the back end without calling the server.
func New(conn backend.Connection, client *s3.Client) backend.Backend {
	a := admin{conn: conn, s3: client}
	return backend.Backend{
		Buckets: client, Users: a, Quotas: a, ServiceAccounts: a, ConfirmDeleted: a.confirmDeleted, Unsupported: []string{"cors"},
	}
}

func request(method, call string, query url.Values) backend.Request {
	return backend.Request{API: "admin", Method: method, Path: "/minio/admin/v3/" + call, Query: query}
}

func get[T any](ctx context.Context, a admin, call string, query url.Values) (T, error) {
	return backend.Decode[T](a.conn.Do(ctx, request(http.MethodGet, call, query)))
}

func send[T any](ctx context.Context, a admin, r backend.Request, body T) error {
	var err error
	if r.Body, err = json.Marshal(body); err != nil {
		return fmt.Errorf("encoding the request: %w", err)
	}
	_, err = a.conn.Do(ctx, r)
	return err
}

// quota holds the limit twice: servers before 2023 read Quota, later ones Size.
type quota struct {
	Size  int64  `json:"size"`
	Quota int64  `json:"quota"`
	Type  string `json:"quotatype,omitempty"`
}

func (a admin) SetQuota(ctx context.Context, bucket string, bytes int64) error {
	query := url.Values{"bucket": {bucket}}
	current, err := get[quota](ctx, a, "get-bucket-quota", query)
	if err != nil && backend.Code(err) != "XMinioAdminNoSuchQuotaConfiguration" {
		return backend.Failed(err, "reading the quota of bucket "+bucket)
	}
	if max(current.Size, current.Quota) == bytes {
		return nil
	}
	want := quota{Size: bytes, Quota: bytes, Type: "hard"}
	return backend.Failed(send(ctx, a, request(http.MethodPut, "set-bucket-quota", query), want), "setting the quota of bucket "+bucket)
}

func (a admin) Usage(ctx context.Context) (map[string]backend.Usage, error) {
	report, err := get[struct {
		BucketsUsageInfo map[string]struct{ Size, ObjectsCount int64 }
	}](ctx, a, "datausageinfo", nil)
	usage := map[string]backend.Usage{}
	for name, u := range report.BucketsUsageInfo {
		usage[name] = backend.Usage{Bytes: u.Size, Objects: u.ObjectsCount}
	}
	return usage, backend.Failed(err, "reading bucket usage")
}

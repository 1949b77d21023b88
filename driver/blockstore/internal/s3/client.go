// Package s3 keeps objects in an S3 bucket.
package s3

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Connection says how to reach an S3 service.
type Connection struct {
	Endpoint        string
	Region          string
	AddressingStyle string
	CA              []byte
	Credentials     func() (credentials.Value, error)
	BandwidthLimit  int64
	// StallTimeout is how long a request may make no progress.
	StallTimeout time.Duration
}

var addressingStyles = map[string]minio.BucketLookupType{
	"": minio.BucketLookupAuto, "path": minio.BucketLookupPath, "virtual": minio.BucketLookupDNS,
}

// Client returns a client that tries each request at most attempts times, or minio-go's default for 0.
func (c Connection) Client(attempts int) (*minio.Client, error) {
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" ||
		strings.Trim(endpoint.Path, "/") != "" || endpoint.User != nil || endpoint.RawQuery != "" {
		// The text is left out because it may hold a password.
		return nil, errors.New("the S3 endpoint must have the form https://HOST[:PORT] or http://HOST[:PORT]")
	}
	lookup, ok := addressingStyles[strings.ToLower(c.AddressingStyle)]
	if !ok {
		return nil, fmt.Errorf("the addressing style %q is neither path nor virtual", c.AddressingStyle)
	}
	if c.BandwidthLimit < 0 {
		return nil, errors.New("the bandwidth limit is negative")
	}
	secure := endpoint.Scheme == "https"
	base, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, fmt.Errorf("making an HTTP transport: %w", err)
	}
	base.MaxIdleConnsPerHost = 32
	base.ResponseHeaderTimeout = 0 // the watchdog covers it
	if len(c.CA) > 0 {
		if base.TLSClientConfig, err = trusting(c.CA); err != nil {
			return nil, err
		}
	}
	return minio.New(endpoint.Host, &minio.Options{
		Creds: credentials.New(provider(c.Credentials)), Secure: secure, Region: cmp.Or(c.Region, "us-east-1"),
		BucketLookup: lookup, MaxRetries: attempts, Transport: newTransport(base, c.BandwidthLimit, c.StallTimeout),
	})
}

func trusting(ca []byte) (*tls.Config, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, fmt.Errorf("reading the system's certificate authorities: %w", err)
	}
	if !roots.AppendCertsFromPEM(ca) {
		return nil, errors.New("the certificate authority holds no certificate in PEM form")
	}
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, nil
}

// provider is always expired, so that every request is signed with the keys of the moment.
type provider func() (credentials.Value, error)

func (p provider) IsExpired() bool { return true }

func (p provider) Retrieve() (credentials.Value, error) {
	value, err := p()
	if err != nil {
		return value, fmt.Errorf("reading the S3 credentials: %w", err)
	}
	value.SignerType = credentials.SignatureV4
	return value, nil
}

func (p provider) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return p.Retrieve()
}

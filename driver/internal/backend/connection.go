package backend

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/minio/minio-go/v7/pkg/signer"
)

// Attempts is how often a request is sent before its failure is reported.
// Servers close kept-alive connections, so one is too few; the provisioner
// retries with backoff, so many would only multiply the load.
const Attempts = 3

// Connection is how to reach a server as its administrator.
type Connection struct {
	Endpoint    *url.URL
	Region      string
	Credentials aws.CredentialsProvider
	// Transport returns the transport for one of the server's APIs, which names it in metrics.
	Transport func(api string) http.RoundTripper
}

// Request is a call that the S3 client library does not offer.
type Request struct {
	// API names the transport.
	API    string
	Method string
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte
	// Encode, if set, turns Body into what is sent, given the secret key that signs it.
	Encode func(secretKey string, body []byte) ([]byte, error)
}

// Do signs and sends r, and returns the body of a successful answer.
func (c Connection) Do(ctx context.Context, r Request) ([]byte, error) {
	admin, err := c.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	if r.Encode != nil {
		if r.Body, err = r.Encode(admin.SecretAccessKey, r.Body); err != nil {
			return nil, err
		}
	}
	target := *c.Endpoint
	target.Path = r.Path
	target.RawQuery = strings.ReplaceAll(r.Query.Encode(), "+", "%20")
	sum := sha256.Sum256(r.Body)
	body, _, err := Send(c.Transport(r.API), func() (*http.Request, error) {
		req, err := http.NewRequestWithContext(ctx, r.Method, target.String(), bytes.NewReader(r.Body))
		if err != nil {
			return nil, err
		}
		if r.Header != nil {
			req.Header = r.Header.Clone()
		}
		req.Header.Set("X-Amz-Content-Sha256", hex.EncodeToString(sum[:]))
		return signer.SignV4(*req, admin.AccessKeyID, admin.SecretAccessKey, admin.SessionToken, c.Region), nil
	})
	return body, err
}

// Send sends the request that build makes, again if no answer came, and
// returns the body and header of a successful answer.
func Send(transport http.RoundTripper, build func() (*http.Request, error)) ([]byte, http.Header, error) {
	var unanswered error
	for range Attempts {
		req, err := build()
		if err != nil {
			return nil, nil, err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			unanswered = err
			continue
		}
		body, err := io.ReadAll(resp.Body)
		if unanswered = errors.Join(err, resp.Body.Close()); unanswered != nil {
			continue
		}
		if resp.StatusCode >= http.StatusMultipleChoices {
			return nil, nil, refusal(resp.StatusCode, body)
		}
		return body, resp.Header, nil
	}
	return nil, nil, &Failure{Cause: unanswered}
}

func refusal(status int, body []byte) *Failure {
	var e struct{ Code, Message string }
	if json.Unmarshal(body, &e) != nil && xml.Unmarshal(body, &e) != nil || e.Code == "" {
		e.Code = http.StatusText(status)
	}
	return &Failure{Status: status, Code: e.Code, Cause: errors.New(e.Code + ": " + e.Message)}
}

// Decode parses the JSON that Do returned, or passes on its error.
func Decode[T any](body []byte, err error) (T, error) {
	var v T
	if err != nil {
		return v, err
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, &Failure{Status: http.StatusOK, Code: "with something other than JSON", Cause: err}
	}
	return v, nil
}

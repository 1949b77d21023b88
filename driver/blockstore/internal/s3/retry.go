package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/objects"
)

const (
	firstPause = 20 * time.Millisecond
	maxPause   = 5 * time.Second
	// fewAttempts is for failures that are more likely a wrong setting than an outage.
	fewAttempts = 4
)

// retry repeats a request through an outage of up to Options.Outage. The error says what was being done.
func (s *Store) retry(ctx context.Context, doing, key string, request func() error) error {
	var firstFailure time.Time
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, min(2*pause, maxPause) {
		err := request()
		if err == nil {
			s.reached.Store(true)
			return nil
		}
		if attempt == 1 {
			firstFailure = time.Now()
		}
		if ctx.Err() == nil && s.worthRetrying(err, attempt, time.Since(firstFailure)) {
			select {
			case <-time.After(pause/2 + rand.N(pause)):
				continue
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return fmt.Errorf("%s s3://%s/%s%s: %w", doing, s.Bucket, s.Prefix, key, translate(err))
	}
}

func (s *Store) worthRetrying(err error, attempt int, failingFor time.Duration) bool {
	var untrusted *tls.CertificateVerificationError
	response := minio.ToErrorResponse(err)
	switch status := response.StatusCode; {
	case fault.IsDamage(err), errors.Is(err, objects.ErrMissing), errors.As(err, &untrusted),
		status == http.StatusNotImplemented, status == http.StatusInsufficientStorage:
		return false
	case status == http.StatusForbidden, response.Code == "ExpiredToken": // the keys may just have been rotated
		return attempt < fewAttempts
	case status == 0 && !s.reached.Load():
		return attempt < fewAttempts
	case status == 0, status >= http.StatusInternalServerError, status == http.StatusTooManyRequests,
		status == http.StatusRequestTimeout, transientCodes[response.Code]:
		return attempt < fewAttempts || failingFor < s.Outage
	}
	return false
}

var transientCodes = map[string]bool{
	"RequestTimeout": true, "IncompleteBody": true, "BadDigest": true, "XAmzContentChecksumMismatch": true,
	"ConditionalRequestConflict": true, "OperationAborted": true,
}

func translate(err error) error {
	switch response := minio.ToErrorResponse(err); {
	case response.Code == minio.NoSuchKey, response.Code == minio.NoSuchVersion:
		return objects.ErrMissing
	case response.StatusCode == http.StatusPreconditionFailed:
		return objects.ErrTaken
	}
	return err
}

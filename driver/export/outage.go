package export

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"
)

const (
	// outageLimit is the same as a backup's.
	outageLimit = 2 * time.Minute
	firstPause  = 20 * time.Millisecond
	maxPause    = 5 * time.Second
)

// persist repeats a step through an outage. The client's own retries last a few
// seconds, and allowing it more does not help: its pauses overflow to nothing.
func persist(ctx context.Context, step func() error) error {
	err := step()
	began := time.Now()
	for pause := firstPause; isOutage(err) && time.Since(began) < outageLimit; pause = min(2*pause, maxPause) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause/2 + rand.N(pause)):
		}
		err = step()
	}
	return err
}

func isOutage(err error) bool {
	if errors.Is(err, errReadAgain) {
		return false
	}
	response, answered := errors.AsType[minio.ErrorResponse](err)
	if !answered {
		_, unreachable := errors.AsType[net.Error](err)
		return unreachable || errors.Is(err, io.ErrUnexpectedEOF)
	}
	switch response.StatusCode {
	case http.StatusNotImplemented, http.StatusInsufficientStorage:
		return false
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	}
	return response.StatusCode >= http.StatusInternalServerError || transientCodes[response.Code]
}

// transientCodes may come with another status: a completion can fail after it has sent 200.
var transientCodes = map[string]bool{"InternalError": true, "SlowDown": true, "RequestTimeout": true, "IncompleteBody": true}

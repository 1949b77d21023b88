package export

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/cistern-storage/cistern/internal/testbed/miniotest"
)

func TestLargePartsGoOneAtATimeWithNoSpareBuffers(t *testing.T) {
	const size = 39 * mib
	plan := partPlan{smallSize: 5 * mib, smallParts: 3, largeParts: 4}
	server := miniotest.New(t, miniotest.Options{})
	var sending atomic.Int64
	dst := newBucket(t, server, minio.MakeBucketOptions{}).through(func(r *http.Request) (*http.Response, error) {
		others := sending.Add(1) - 1
		defer sending.Add(-1)
		if number, _ := strconv.Atoi(r.URL.Query().Get("partNumber")); number > plan.smallParts && others > 0 {
			t.Errorf("part %d was sent beside %d others", number, others)
		}
		return server.Transport.RoundTrip(r)
	})
	up, err := startUpload(t.Context(), object{Destination: dst, id: "id"}, plan, size)
	must(t, err)
	must(t, up.padTo(size))
	if len(up.spare) > 0 {
		t.Errorf("%d buffers are kept for nothing", len(up.spare))
	}
	_, err = up.finish()
	must(t, err)
}

func TestEveryStepOutlastsTheRetriesOfTheClient(t *testing.T) {
	server := miniotest.New(t, miniotest.Options{})
	b, v := newBucket(t, server, minio.MakeBucketOptions{}), newVolume(20*mib, mib, 18*mib)
	var mu sync.Mutex
	seen := map[string]int{}
	_, err := write(t.Context(), v, b.trying(1, func(r *http.Request) (*http.Response, error) {
		mu.Lock()
		seen[r.Method+r.URL.String()]++
		attempt := seen[r.Method+r.URL.String()]
		mu.Unlock()
		if r.Method == http.MethodHead || attempt > 2 {
			return server.Transport.RoundTrip(r)
		}
		response, err := respond(r, http.StatusServiceUnavailable, "ServiceUnavailable")
		if attempt == 1 {
			return nil, errors.Join(syscall.ECONNREFUSED, response.Body.Close())
		}
		return response, err
	}), raw, tinyPlan)
	must(t, err)
	if !bytes.Equal(b.get(b.Key), v.bytes()) {
		t.Error("the object differs from the volume")
	}
	b.holdsOnly("out/disk", "out/disk.sha256")
}

func TestOnlyAnOutageIsWaitedOutAndForTwoMinutes(t *testing.T) {
	refused := &url.Error{Op: "Put", Err: syscall.ECONNREFUSED}
	for name, tc := range map[string]struct {
		err           error
		timeout, want time.Duration
	}{
		"no connection":  {refused, time.Hour, 2 * time.Minute},
		"a busy server":  {minio.ErrorResponse{StatusCode: http.StatusServiceUnavailable}, time.Hour, 2 * time.Minute},
		"a cancellation": {refused, time.Minute, time.Minute},
		"a refusal":      {minio.ErrorResponse{StatusCode: http.StatusForbidden}, time.Hour, 0},
		"a taken key":    {ErrExists, time.Hour, 0},
		"a bad source":   {&url.Error{Op: "Put", Err: fmt.Errorf("%w: %w", errReadAgain, syscall.EIO)}, time.Hour, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), tc.timeout)
			defer cancel()
			began := time.Now()
			err := persist(ctx, func() error { return tc.err })
			if took := time.Since(began); err == nil || took < tc.want || took > tc.want+2*maxPause {
				t.Errorf("%s: got %v after %v", name, err, took)
			}
		})
	}
}

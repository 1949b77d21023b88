package program

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"
)

const (
	// pollTimeout is generous, so that tests pass on an overloaded machine.
	pollTimeout     = 3 * time.Minute
	minPollInterval = 10 * time.Millisecond
	maxPollInterval = 250 * time.Millisecond
)

// Poll calls check until it returns nil. When the context ends, or after three
// minutes, it gives up and returns what check last found wrong.
func Poll(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	var last error
	for interval := minPollInterval; ; interval = min(interval*3/2, maxPollInterval) {
		err := check(ctx)
		if err == nil {
			return nil
		}
		// A check that was cut short says nothing about the cause.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(interval):
		}
	}
}

// HTTPReady returns a check that url answers 200.
func HTTPReady(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("GET %s: %s", url, resp.Status)
		}
		return nil
	}
}

// Listening returns a check that an address accepts connections.
func Listening(network, address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

package records

import (
	"context"
	"sync"
	"time"
)

// workTimeout bounds how long one call holds an ID. Emptying a large bucket takes several calls.
const workTimeout = 2 * time.Minute

// locks has a lock for each ID that is in use.
type locks struct {
	mu   sync.Mutex
	held map[string]chan struct{}
}

func (l *locks) acquire(ctx context.Context, id string) (release func(), err error) {
	for ctx.Err() == nil {
		l.mu.Lock()
		released, busy := l.held[id]
		if !busy {
			if l.held == nil {
				l.held = map[string]chan struct{}{}
			}
			l.held[id] = make(chan struct{})
			l.mu.Unlock()
			return func() { l.release(id) }, nil
		}
		l.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (l *locks) release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[id])
	delete(l.held, id)
}

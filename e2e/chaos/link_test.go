package chaos

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// link relays connections, and can lose replies after their requests got through.
type link struct {
	net.Listener

	target atomic.Pointer[string]
	losing atomic.Bool

	mu   sync.Mutex
	deaf map[net.Conn]bool
}

func newLink(t *testing.T, network, address string) *link {
	listener, err := new(net.ListenConfig).Listen(t.Context(), network, address)
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	l := &link{Listener: listener, deaf: map[net.Conn]bool{}}
	go func() {
		for {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go l.relay(t.Context(), network, caller)
		}
	}()
	return l
}

func (l *link) relay(ctx context.Context, network string, caller net.Conn) {
	defer caller.Close()
	target := l.target.Load()
	if target == nil {
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, network, *target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, caller)
		_ = server.Close()
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		if !l.loses(caller) {
			if _, err := caller.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
}

// loses stays true for a connection once it has missed a byte.
func (l *link) loses(caller net.Conn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.losing.Load() {
		l.deaf[caller] = true
	}
	return l.deaf[caller]
}

// loseReplies drops all replies for a time, cuts the connections that missed one, and reports whether any did.
func (l *link) loseReplies(d time.Duration) bool {
	l.losing.Store(true)
	time.Sleep(d)
	l.losing.Store(false)
	l.mu.Lock()
	defer l.mu.Unlock()
	for caller := range l.deaf {
		_ = caller.Close()
	}
	lost := len(l.deaf) > 0
	clear(l.deaf)
	return lost
}

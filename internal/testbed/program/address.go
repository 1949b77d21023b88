package program

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// The range lies below the ports that kernels give to outgoing connections, so
// that none of those can take the port of a server that is restarting.
const (
	firstPort = 12000
	portCount = 8000
)

var reservations struct {
	sync.Mutex
	held []net.PacketConn
}

// FreeAddress returns an unused loopback TCP address as host:port. No other
// caller, in any process, gets the same one while this process lives.
func FreeAddress(ctx context.Context) (string, error) {
	var err error
	for range 100 {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(portCount)))
		if err = reserve(ctx, address); err == nil {
			return address, nil
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// reserve holds the UDP port of the same number as a lock on the TCP port.
func reserve(ctx context.Context, address string) error {
	var config net.ListenConfig
	lock, err := config.ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	reservations.Lock()
	reservations.held = append(reservations.held, lock)
	reservations.Unlock()
	// Dialling, unlike listening, leaves no socket for a child being forked to inherit.
	if Listening("tcp", address)(ctx) == nil {
		return fmt.Errorf("%s is in use", address)
	}
	return nil
}

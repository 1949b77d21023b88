package chaos

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/kubetest"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

// rig is a stack with a link in front of each server.
type rig struct {
	*stack.Stack
	toDriver, toMinIO, toAPI *link
}

func startRig(t *testing.T) *rig {
	r := &rig{
		toDriver: newLink(t, "unix", filepath.Join(t.TempDir(), "s")),
		toMinIO:  newLink(t, "tcp", "127.0.0.1:0"),
		toAPI:    newLink(t, "tcp", "127.0.0.1:0"),
	}
	r.Stack = stack.New(t, stack.Options{
		Kube:             kubetest.Options{Controllers: []string{"namespace"}},
		ProvisionerFlags: []string{"--resync=5s"},
		DriverFlags:      []string{"--s3-endpoint=http://" + r.toMinIO.Addr().String()},
		Intercept: func(socket string) (string, error) {
			r.toDriver.target.Store(&socket)
			return r.toDriver.Addr().String(), nil
		},
	})
	r.toMinIO.target.Store(&r.MinIO.Address)
	api := strings.TrimPrefix(r.Config.Host, "https://")
	r.toAPI.target.Store(&api)
	for _, component := range []*stack.Component{r.Controller, r.Provisioner} {
		kubeconfig, err := os.ReadFile(component.Identity.Kubeconfig)
		must(t, err)
		must(t, os.WriteFile(component.Identity.Kubeconfig, bytes.ReplaceAll(kubeconfig, []byte(api), []byte(r.toAPI.Addr().String())), 0o600))
		must(t, component.Restart(t.Context()))
	}
	return r
}

type faults struct {
	*rig
	random *rand.Rand
	done   map[string]int
	deck   []fault
}

// A fault reports whether it hit anything.
type fault struct {
	name string
	run  func(ctx context.Context, d time.Duration) (bool, error)
}

// inject deals faults from a shuffled deck, so that even a short run has every kind.
func (f *faults) inject(ctx context.Context) error {
	if len(f.deck) == 0 {
		f.deck = f.all()
		f.random.Shuffle(len(f.deck), func(i, j int) { f.deck[i], f.deck[j] = f.deck[j], f.deck[i] })
	}
	next := f.deck[0]
	f.deck = f.deck[1:]
	hit, err := next.run(ctx, time.Duration(100+f.random.IntN(600))*time.Millisecond)
	if err != nil {
		return fmt.Errorf("%s: %w", next.name, err)
	}
	if hit {
		f.done[next.name]++
	}
	return nil
}

func (f *faults) all() []fault {
	deck := []fault{lose("driver", f.toDriver), lose("MinIO", f.toMinIO), lose("API server", f.toAPI)}
	deck = append(deck, killAndStall("controller", f.Controller.Process)...)
	deck = append(deck, killAndStall("provisioner", f.Provisioner.Process)...)
	deck = append(deck, killAndStall("driver", f.Driver.Process)...)
	deck = append(deck, killAndStall("MinIO", f.MinIO.Process)...)
	for _, fault := range killAndStall("API server", f.APIServer) {
		deck = append(deck, f.unseenByKubernetes(fault))
	}
	return deck
}

// unseenByKubernetes keeps the namespace controller from an API server that is starting. Such a server does
// not list our kinds yet, so a namespace would go without its claims and accesses, which nobody can then update.
func (f *faults) unseenByKubernetes(inner fault) fault {
	return fault{inner.name, func(ctx context.Context, d time.Duration) (bool, error) {
		f.ControllerManager.Pause()
		defer f.ControllerManager.Resume()
		return inner.run(ctx, d)
	}}
}

func lose(name string, l *link) fault {
	return fault{"lose replies of " + name, func(_ context.Context, d time.Duration) (bool, error) { return l.loseReplies(d), nil }}
}

func killAndStall(name string, process *program.Process) []fault {
	return []fault{
		{"kill " + name, func(ctx context.Context, d time.Duration) (bool, error) {
			if !process.Running() {
				return false, fmt.Errorf("it had ended by itself:\n%s", process.Tail())
			}
			process.Kill()
			time.Sleep(d)
			return true, process.Restart(ctx)
		}},
		{"stall " + name, func(_ context.Context, d time.Duration) (bool, error) {
			process.Pause()
			time.Sleep(d)
			process.Resume()
			return true, nil
		}},
	}
}

//go:build linux

// Command node runs a one-node Kubernetes with real Pods, without Docker or an
// image registry.
//
// The node has its own network, mount, PID, UTS, IPC and cgroup namespaces, no
// link to the host and no default route. It changes no sysctl or firewall rule
// of the host. Clients reach it by running in its network namespace.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

const usage = `usage, as root and for up and run from the repository's root:
  node run COMMAND...   start the node, run COMMAND against it, and remove the node
  node up               start the node and leave it running
  node exec COMMAND...  run COMMAND in the node's network, with KUBECONFIG and E2E_LOAD_IMAGE set
  node load ARCHIVE     import an image archive
  node down             remove the node
E2E_NODE names the node (default "cistern-e2e"), so that several can run at once`

// The cgroup namespace is entered by one thread, which must then be the one
// that starts every program.
func init() { runtime.LockOSThread() }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := dispatch(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "node:", err)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			os.Exit(max(exit.ExitCode(), 1))
		}
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	verb, args := args[0], args[1:]
	if verb == initVerb && len(args) == 1 {
		return runInit(ctx, args[0])
	}
	n, err := openNode()
	if err != nil {
		return err
	}
	switch {
	case verb == "run" && len(args) > 0:
		return n.run(ctx, args)
	case verb == "up" && len(args) == 0:
		return n.up(ctx, detached)
	case verb == "exec" && len(args) > 0:
		return n.exec(ctx, args)
	case verb == "load" && len(args) == 1:
		return n.load(ctx, args[0])
	case verb == "down" && len(args) == 0:
		return n.down()
	}
	return errors.New(usage)
}

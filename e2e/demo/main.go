// Command demo shows Cistern at work on a throwaway stack on loopback, which
// needs neither root nor Docker.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/cistern-storage/cistern/e2e/stack"
)

const namespace = "default"

func main() {
	stay := flag.Bool("stay", false, "leave the stack running, with its classes, until interrupted")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *stay)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, stay bool) (err error) {
	heading("Starting etcd, kube-apiserver, MinIO and Cistern on loopback")
	s, err := stack.Start(ctx, stack.Options{})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			fmt.Fprint(os.Stderr, s.Tails())
		}
		if err = errors.Join(err, s.Close()); err == nil {
			heading("Stopped everything and removed its data")
		}
	}()
	if err := stack.ApplyFile(ctx, s.Client, namespace, "deploy/kustomize/classes.yaml"); err != nil {
		return err
	}
	if stay {
		return stayUp(ctx, s)
	}
	writer, err := showBuckets(ctx, s)
	if err != nil {
		return err
	}
	if err := showBackup(ctx, s.Binary, writer); err != nil {
		return err
	}
	return showRevocation(ctx, s, writer)
}

func stayUp(ctx context.Context, s *stack.Stack) error {
	keys := filepath.Join(filepath.Dir(s.Kubeconfig), "minio.env")
	exports := fmt.Appendf(nil, "export AWS_ENDPOINT_URL=%s AWS_ACCESS_KEY_ID=%s AWS_SECRET_ACCESS_KEY=%s\n", s.MinIO.URL, s.MinIO.AccessKey, s.MinIO.SecretKey)
	if err := os.WriteFile(keys, exports, 0o600); err != nil {
		return fmt.Errorf("saving MinIO's keys: %w", err)
	}
	fmt.Printf(instructions, s.Kubeconfig, s.Binary, s.MinIO.URL, keys)
	<-ctx.Done()
	return nil
}

const instructions = `
Cistern is running. In another terminal, in this folder:

  export KUBECONFIG=%s
  kubectl apply -f deploy/examples/bucket.yaml
  kubectl get cosi
  kubectl describe secret photos

If you have no kubectl, "tools/find kubectl" fetches one and prints its path.
The cistern program is %s.
MinIO is at %s, and ". %s" loads its administrator's keys.
This cluster runs no Pods, and never finishes deleting a namespace.
Ctrl-C stops it and removes its data.
`

func heading(text string) { fmt.Printf("\n== %s\n", text) }

package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
)

const (
	example = "deploy/examples/bucket.yaml"
	key     = "hello.txt"
	message = "Hello from Cistern"
)

func access(name string) *cosiapi.BucketAccess {
	return &cosiapi.BucketAccess{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// showBuckets returns the application that may write.
func showBuckets(ctx context.Context, s *stack.Stack) (*stack.App, error) {
	heading("Applying " + example + ": one BucketClaim and two BucketAccesses")
	if err := stack.ApplyFile(ctx, s.Client, namespace, example); err != nil {
		return nil, err
	}
	writer, err := awaitApp(ctx, s, "photos")
	if err != nil {
		return nil, err
	}
	reader, err := awaitApp(ctx, s, "photos-read-only")
	if err != nil {
		return nil, err
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(writer.Secret.Data)), func(k string) bool { return strings.HasPrefix(k, "COSI_") })
	fmt.Println("Each Secret holds", strings.Join(keys, ", "))

	heading("Using the bucket with AWS's S3 client, set up from the Secrets alone")
	if err := writer.Put(ctx, key, message); err != nil {
		return nil, fmt.Errorf("write with the read-write key: %w", err)
	}
	fmt.Printf("photos            PUT %s: written\n", key)
	got, err := reader.Get(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("read with the read-only key: %w", err)
	}
	if got != message {
		return nil, fmt.Errorf("read %q after writing %q", got, message)
	}
	fmt.Printf("photos-read-only  GET %s: %q\n", key, got)
	return writer, showRefusedWrite(ctx, reader)
}

// awaitApp waits for an access of the example, whose Secret has the same name.
func awaitApp(ctx context.Context, s *stack.Stack, name string) (*stack.App, error) {
	if err := stack.AwaitReady(ctx, s.Client, access(name)); err != nil {
		return nil, err
	}
	app, err := stack.NewApp(ctx, s.Client, namespace, name)
	if err != nil {
		return nil, fmt.Errorf("read the Secret %s: %w", name, err)
	}
	fmt.Printf("%-17s ready, on the bucket %s\n", name, app.Bucket)
	return app, nil
}

func showRefusedWrite(ctx context.Context, app *stack.App) error {
	switch err := app.Put(ctx, key, "overwritten"); {
	case err == nil:
		return fmt.Errorf("a write with the key of %s was not refused", app.Secret.Name)
	case !stack.IsRefused(err):
		return fmt.Errorf("try a write with the key of %s: %w", app.Secret.Name, err)
	}
	fmt.Printf("%-17s PUT %s: refused with 403, as it should be\n", app.Secret.Name, key)
	return nil
}

func showRevocation(ctx context.Context, s *stack.Stack, app *stack.App) error {
	heading("Deleting the BucketAccess " + app.Secret.Name + ", which revokes its key")
	revoked := access(app.Secret.Name)
	if err := s.Client.Delete(ctx, revoked); err != nil {
		return fmt.Errorf("delete the access: %w", err)
	}
	if err := stack.AwaitGone(ctx, s.Client, revoked); err != nil {
		return err
	}
	return showRefusedWrite(ctx, app)
}

//go:build linux

// Command csidriver is a CSI driver for tests, on loop devices of one node.
//
// It has Block and ext4 volumes, snapshots, clones, group snapshots and changed
// block tracking, and misbehaves on request. Its records are in memory, so its
// volumes do not survive a restart.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"google.golang.org/grpc"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/cistern-storage/cistern/e2e/csidriver/control"
)

// deploy.yaml provides these.
const (
	socket  = "/csi/csi.sock"
	dataDir = "/data"
	// devices is the node's /dev, where new loop devices appear.
	devices = "/node/dev"
	// nodeRoot is the node's filesystem, which has mkfs.ext4.
	nodeRoot = "/proc/1/root"
)

func main() {
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(signals.SetupSignalHandler()); err != nil {
		slog.Error("stopped", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if err := snapshotv1.AddToScheme(scheme.Scheme); err != nil {
		return err
	}
	mgr, err := manager.New(config.GetConfigOrDie(), manager.Options{Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		return fmt.Errorf("connecting to Kubernetes: %w", err)
	}
	pool, err := newPool(ctx)
	if err != nil {
		return fmt.Errorf("creating the storage pool: %w", err)
	}
	defer pool.awaitThaw()
	d := newDriver(os.Getenv("NODE_NAME"), pool)

	if err := os.RemoveAll(socket); err != nil {
		return err
	}
	csiServer := grpc.NewServer()
	csi.RegisterIdentityServer(csiServer, d)
	csi.RegisterControllerServer(csiServer, d)
	csi.RegisterGroupControllerServer(csiServer, d)
	csi.RegisterNodeServer(csiServer, d)
	metadataServer, err := newMetadataServer(ctx, d, mgr)
	if err != nil {
		return fmt.Errorf("setting up changed block tracking: %w", err)
	}
	controlServer := &http.Server{Handler: d.controlHandler(), ReadHeaderTimeout: time.Minute}

	if err := errors.Join(
		addStandIns(mgr, d),
		mgr.Add(serve("unix", socket, csiServer.Serve)),
		mgr.Add(serve("tcp", ":"+metadataPort, metadataServer.Serve)),
		mgr.Add(serve("tcp", ":"+control.Port, controlServer.Serve)),
	); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func serve(network, address string, accept func(net.Listener) error) manager.RunnableFunc {
	return func(ctx context.Context) error {
		listener, err := new(net.ListenConfig).Listen(ctx, network, address)
		if err != nil {
			return err
		}
		defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
		if err := accept(listener); ctx.Err() == nil {
			return err
		}
		return nil
	}
}

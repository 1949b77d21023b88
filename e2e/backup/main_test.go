//go:build e2e

package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/e2e/cluster"
	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/kubetest"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

const (
	systemNamespace    = stack.Namespace
	driverNamespace    = "loop-csi"
	controllerSelector = "app.kubernetes.io/component=backup-controller"
	// moversPerNode leaves room for all the movers that tests hold at one time.
	moversPerNode      = 6
	recoveryPassphrase = "the administrator's way in"
)

var (
	controllerPods = client.MatchingLabels{"app.kubernetes.io/component": "backup-controller"}

	suite installation
)

type installation struct {
	*cluster.Cluster
	core corev1client.CoreV1Interface
}

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	ctx := context.Background()
	if err := suite.setUp(ctx); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	if err := program.Poll(ctx, suite.idle); err != nil {
		fmt.Fprintln(os.Stderr, "after all tests:", err)
		os.Exit(1)
	}
}

func (s *installation) setUp(ctx context.Context) (err error) {
	scheme := stack.Scheme()
	if err := snapshotv1.AddToScheme(scheme); err != nil {
		return err
	}
	if s.Cluster, err = cluster.Connect(scheme); err != nil {
		return err
	}

	if s.core, err = corev1client.NewForConfig(s.Config); err != nil {
		return err
	}
	if err := s.installSnapshotCRDs(ctx); err != nil {
		return fmt.Errorf("installing the snapshot CRDs: %w", err)
	}
	driver := make(chan error)
	go func() { driver <- s.installDriver(ctx) }()
	return errors.Join(s.installCistern(ctx), <-driver)
}

func (s *installation) installSnapshotCRDs(ctx context.Context) error {
	module, err := program.Output(exec.CommandContext(ctx, "go", "list", "-f", "{{.Module.Dir}}",
		"github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"))
	if err != nil {
		return err
	}
	for _, args := range [][]string{
		{"apply", "--server-side", "--kustomize", filepath.Join(strings.TrimSpace(module), "config", "crd")},
		{"apply", "--server-side", "--filename", "e2e/csidriver/crd.yaml"},
	} {
		if _, err := s.Kubectl(ctx, args...); err != nil {
			return err
		}
	}
	// The wait fails at once on a CRD that has no conditions yet.
	return program.Poll(ctx, func(ctx context.Context) error {
		_, err := s.Kubectl(ctx, "wait", "--for=condition=Established", "crd", "--all")
		return err
	})
}

func (s *installation) installDriver(ctx context.Context) error {
	driver, err := program.Build(ctx, "./e2e/csidriver")
	if err != nil {
		return err
	}
	programs := []string{driver}
	for _, name := range []string{"snapshot-controller", "csi-snapshotter", "csi-provisioner", "csi-node-driver-registrar"} {
		path, err := program.Find(ctx, name)
		if err != nil {
			return err
		}
		programs = append(programs, path)
	}
	image, err := s.LoadImage(ctx, "localhost/loop-csi", programs...)
	if err != nil {
		return err
	}
	manifests, err := os.ReadFile(program.InCheckout("e2e", "csidriver", "deploy.yaml"))
	if err != nil {
		return err
	}
	if err := kubetest.Apply(ctx, s.Client, driverNamespace, []byte(strings.ReplaceAll(string(manifests), "$IMAGE", image))); err != nil {
		return err
	}
	if _, err := s.Kubectl(ctx, "rollout", "status", "--namespace", driverNamespace, "--timeout=5m", "daemonset/driver"); err != nil {
		return fmt.Errorf("starting the CSI driver: %w\n%s", err, s.Describe(ctx))
	}
	return nil
}

func (s *installation) installCistern(ctx context.Context) error {
	if err := s.EnsureNamespace(ctx, systemNamespace, "baseline"); err != nil {
		return err
	}
	recovery := corev1apply.Secret("recovery", systemNamespace).WithStringData(map[string]string{"passphrase": recoveryPassphrase})
	if err := s.Client.Apply(ctx, recovery, client.FieldOwner("e2e")); err != nil {
		return fmt.Errorf("creating the recovery passphrase: %w", err)
	}
	return s.Install(ctx, cluster.WithBackups, "replicas=1", "backups.recoveryPassphraseSecret=recovery",
		fmt.Sprint("backups.movers.maxPerNode=", moversPerNode), "backups.movers.resources.requests.cpu=10m")
}

// idle checks that nothing temporary is left, with or without the label that should mark it.
func (s *installation) idle(ctx context.Context) error {
	if err := leftovers(ctx, client.HasLabels{backupapi.WorkLabel}); err != nil {
		return err
	}
	left, err := s.Kubectl(ctx, "get", "--namespace", systemNamespace, "--output=name", "job,pvc,pv,volumesnapshot,volumesnapshotcontent,volumegroupsnapshotcontent")
	return errors.Join(err, unless(left == "", "these are left:\n%s", left))
}

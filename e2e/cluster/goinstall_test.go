//go:build e2e

package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

func TestGoInstallFromAFreshCloneWorksWithoutTheClone(t *testing.T) {
	t.Parallel()
	clone, bin := filepath.Join(t.TempDir(), "clone"), t.TempDir()
	run := func(dir string, args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, program.Environ("GOBIN="+bin, "KUBECONFIG="+cluster.Kubeconfig)
		out, err := program.Output(cmd)
		check(t, err)
		return out
	}
	run(bin, "git", "clone", "--quiet", program.InCheckout(), clone)
	run(clone, "go", "install", "./cmd/cistern")
	check(t, os.RemoveAll(clone))

	cistern := filepath.Join(bin, "cistern")
	if got := run(bin, cistern, "version"); !strings.HasPrefix(got, "cistern ") {
		t.Errorf("cistern version printed %q", got)
	}
	namespace := newNamespace(t, "installed")
	check(t, createPair(t.Context(), cluster.Client, namespace, "found-by-status"))
	if got := run(bin, cistern, "status", "--namespace="+namespace); !strings.Contains(got, "found-by-status") {
		t.Errorf("cistern status printed %q", got)
	}
}

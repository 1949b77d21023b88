//go:build system

package conformance

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

// run starts a program that lasts as long as the test.
func run(t *testing.T, spec program.Spec) *program.Process {
	t.Helper()
	spec.LogPath = filepath.Join(t.TempDir(), filepath.Base(spec.Path)+".log")
	process := must(program.Start(t.Context(), spec))(t)
	t.Cleanup(process.Kill)
	return process
}

func freePort(t *testing.T) string {
	t.Helper()
	_, port, _ := strings.Cut(must(program.FreeAddress(t.Context()))(t), ":")
	return port
}

package provisioner

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

func TestWaitingForTheDriverNamesTheCause(t *testing.T) {
	driver, err := dial("unix:///dev/null/cosi.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer driver.close()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var line string
	logger := funcr.New(func(_, logged string) { line = logged; stop() }, funcr.Options{})
	if _, err := driver.identify(logr.NewContext(ctx, logger)); !errors.Is(err, context.Canceled) {
		t.Errorf("it gave up with %v", err)
	}
	if !strings.Contains(line, "/dev/null/cosi.sock") || !strings.Contains(line, "not a directory") {
		t.Errorf("the log has %s", line)
	}
}

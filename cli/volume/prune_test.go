package volume

import (
	"strings"
	"testing"
	"time"

	"github.com/cistern-storage/cistern/cli/internal/output"
	"github.com/cistern-storage/cistern/driver/blockstore"
)

func TestPruneNamesBothFlagsThatKeepADeletedBackup(t *testing.T) {
	var out strings.Builder
	var format output.Format
	result := blockstore.PruneResult{Waiting: 1}
	err := output.Print(&out, format, result, func(text *output.Text) {
		describePrune(text, result, blockstore.PruneOptions{AbandonAfter: time.Hour})
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"--reader-delay (0s)", "--abandon-after (1h0m0s)"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q lacks %q", out.String(), want)
		}
	}
}

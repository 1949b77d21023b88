//go:build e2e

package backup

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	authenticationv1 "k8s.io/api/authentication/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/e2e/csidriver/control"
)

// One volume goes through every fault in turn, so each backup also builds on one that had a fault.
func TestFaultyTrackingChangesWhatIsReadButNotWhatIsStored(t *testing.T) {
	t.Parallel()
	const size, used = 16 * mebibyte, 12 * mebibyte
	shop := newTenant(t, "tracking")
	data, app := shop.filledVolume("data", size)
	shop.backUp("first", data)

	want := map[*claim]string{}
	for _, test := range []struct {
		name         string
		faults       control.Faults
		changeEvery  int64
		mode, reason string
		leastRead    int64
	}{
		{name: "coarse", faults: control.Faults{Granularity: 4 * mebibyte}, changeEvery: 100, mode: "delta", leastRead: used},
		{name: "cut", faults: control.Faults{CutAfter: 7}, changeEvery: 100, mode: "delta"},
		{name: "base-lost", faults: control.Faults{DeltaError: codes.NotFound}, changeEvery: 100, mode: "allocated", reason: "NotFound", leastRead: used},
		{
			name: "unavailable", faults: control.Faults{DeltaError: codes.Unavailable, AllocatedError: codes.Unimplemented},
			changeEvery: 100, mode: "scan", reason: "Unavailable", leastRead: size,
		},
		// So much is left out that no sample can miss it.
		{name: "wrong", faults: control.Faults{OmitChanges: true}, changeEvery: 4, mode: "scan", reason: "tracking", leastRead: size},
	} {
		changed := app.changeEvery(test.changeEvery, pathOf(data), used)
		shop.inject(test.faults)
		streamsBefore := len(shop.driverReport().StreamOffsets)
		backup := shop.backUp(test.name, data)
		shop.wantMode(backup, test.mode, test.reason)
		shop.wantBetween(test.name+": bytes read", backup.Status.BytesRead, max(test.leastRead, changed), max(test.leastRead, changed)+2*mebibyte)
		shop.wantBetween(test.name+": bytes stored", backup.Status.BytesStored, changed, changed*5/4)
		if offsets := shop.driverReport().StreamOffsets[streamsBefore:]; test.faults.CutAfter > 0 && (len(offsets) < 2 || offsets[1] == 0 || !slices.IsSorted(offsets)) {
			t.Errorf("cut streams started at %v, want each to go on from the last", offsets)
		}
		want[shop.restore(backup)] = app.checksum(data)
	}
	shop.wantChecksums(want)
	// Six backups have left one base snapshot.
	shop.awaitStorage(1+len(want), 1)
}

func TestDiscardedBlocksCostNoDataAndRestoreAsZeroes(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "discard")
	data, app := shop.filledVolume("data", 8*mebibyte)
	shop.backUp("first", data)
	app.run("blkdiscard -o %d -l %d %s", 2*mebibyte, 3*mebibyte, pathOf(data))

	second := shop.backUp("second", data)
	shop.wantMode(second, "delta", "")
	shop.wantBetween("bytes stored", second.Status.BytesStored, 0, 16<<10)
	// The driver's new volumes have old data where this backup has its hole.
	shop.wantChecksums(map[*claim]string{shop.restore(second): app.checksum(data)})
}

func TestTrackingTokenIsInNoObjectOrLogAndEndsWithItsMover(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "token")
	data, _ := shop.filledVolume("data", 4*mebibyte)
	shop.inject(control.Faults{Hold: control.Stream})
	backup := shop.startBackup("first", data)
	shop.awaitHeld()
	// The kubelet serves no logs until it has noticed the container.
	shop.awaitRunning(workOf(backup))
	token := shop.driverReport().Tokens[0]

	everything := shop.run(`
		kubectl -n `+systemNamespace+` get job,pod,secret -l "$WORK" -o yaml
		kubectl -n `+systemNamespace+` get secret -l "$WORK" -o go-template='{{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}'
		kubectl -n `+systemNamespace+` logs --tail -1 -l "$WORK"
		kubectl -n `+systemNamespace+` logs --tail -1 -l `+controllerSelector+`
		kubectl -n "$NAMESPACE" get volumebackup,event -o yaml`, "WORK="+backupapi.WorkLabel+"="+string(backup.UID))
	if !strings.Contains(everything, "kind: Job") || strings.Contains(everything, token) {
		t.Error("the mover's Job was not found, or its token was")
	}
	authenticates := func(audiences ...string) bool {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: audiences}}
		shop.must(suite.Client.Create(shop.ctx, review))
		return review.Status.Authenticated
	}
	if !authenticates(control.Audience) || authenticates() {
		t.Error("the token must be good for the tracking service, and not for the API server")
	}

	shop.inject(control.Faults{})
	shop.awaitPhase(backup, backupapi.PhaseCompleted)
	shop.await(func() error { return unless(!authenticates(control.Audience), "the token outlives its mover") })
}

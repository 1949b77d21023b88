//go:build e2e

package backup

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

// BenchmarkOnePercentChange prints where the time of an incremental backup goes.
func BenchmarkOnePercentChange(b *testing.B) {
	const size = 1024 * mebibyte
	shop := newTenant(b, "bench")
	data := shop.newClaim("data", block, size)
	shop.create(data)
	app := shop.mount(data)
	app.fill(pathOf(data), size)
	backup := shop.backUp("full", data)

	var runs [][]step
	for b.Loop() {
		b.StopTimer()
		app.changeEvery(100, pathOf(data), size)
		shop.awaitStorage(1, 1)
		backup = shop.newBackup(fmt.Sprint("change-", len(runs)), data)
		b.StartTimer()
		runs = append(runs, shop.timeBackup(backup))
		shop.wantMode(backup, "delta", "")
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%d backups of 1%% of %s. The last read %.1f MiB and stored %.1f MiB.\n",
		len(runs), backup.Status.Size, float64(backup.Status.BytesRead)/mebibyte, float64(backup.Status.BytesStored)/mebibyte)
	fmt.Fprintln(table, "Step\tMedian, s\tLongest, s")
	for i, s := range runs[0] {
		var seconds []float64
		for _, run := range runs {
			seconds = append(seconds, run[i].took.Seconds())
		}
		slices.Sort(seconds)
		fmt.Fprintf(table, "%s\t%.2f\t%.2f\n", s.name, seconds[len(seconds)/2], seconds[len(seconds)-1])
	}
	shop.must(table.Flush())
}

type step struct {
	name string
	took time.Duration
}

// A milestone is something that the API server shows during a backup.
type milestone int

const (
	snapshotAsked milestone = iota
	snapshotReady
	jobCreated
	cloneBound
	orderGiven
	moverEnded
	restorable
	jobDeleted
	lastTemporaryGone
	completed
	milestones
)

// timeBackup creates a backup and watches it from outside, so that the
// controller's own delays cannot hide in the times that it reports. Only the
// transfer is timed by the mover, which shares this machine's clock.
func (t *tenant) timeBackup(backup *backupapi.VolumeBackup) []step {
	t.Helper()
	seen := &sightings{at: map[milestone]time.Time{}}
	ctx, stop := context.WithCancel(t.ctx)
	defer stop()
	temporary := client.HasLabels{backupapi.WorkLabel}
	for list, selector := range map[client.ObjectList]client.ListOption{
		&snapshotv1.VolumeSnapshotList{}:        temporary,
		&snapshotv1.VolumeSnapshotContentList{}: temporary,
		&batchv1.JobList{}:                      temporary,
		&corev1.PodList{}:                       temporary,
		&corev1.SecretList{}:                    temporary,
		&corev1.PersistentVolumeClaimList{}:     temporary,
		&backupapi.VolumeBackupList{}:           client.MatchingFields{"metadata.namespace": backup.Namespace, "metadata.name": backup.Name},
	} {
		// Starting from a list leaves out what earlier backups have left, such as the base snapshot.
		t.must(suite.Client.List(ctx, list, selector))
		from := &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}}
		events, err := suite.Client.Watch(ctx, list, from, selector)
		t.must(err)
		go func() {
			for event := range events.ResultChan() {
				seen.note(event)
			}
		}()
	}

	created := time.Now()
	t.create(backup)
	t.awaitPhase(backup, backupapi.PhaseCompleted)
	at := seen.awaitAll(t)
	transfer := backup.Status.Timeline
	// Separate watches can report two near events in the wrong order.
	between := func(from, to milestone) time.Duration { return max(at[to].Sub(at[from]), 0) }
	return []step{
		{"Snapshot", at[snapshotReady].Sub(created)},
		{"Clone", between(snapshotReady, cloneBound)},
		{"Attach and start the mover", transfer.TransferStarted.Sub(at[cloneBound])},
		{"Transfer", transfer.TransferFinished.Sub(transfer.TransferStarted.Time)},
		{"Mover's end reported", at[restorable].Sub(transfer.TransferFinished.Time)},
		{"Clean-up", between(restorable, completed)},
		{"Total until restorable", at[restorable].Sub(created)},
		{"Total until Completed", at[completed].Sub(created)},
		{"Of that, waiting for Cistern", at[snapshotAsked].Sub(created) + between(snapshotReady, jobCreated) + between(cloneBound, orderGiven) +
			between(moverEnded, jobDeleted) + between(lastTemporaryGone, completed)},
	}
}

type sightings struct {
	mu      sync.Mutex
	at      map[milestone]time.Time
	failure error
}

func (s *sightings) note(event watch.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := func(m milestone, reached bool) {
		if _, noted := s.at[m]; reached && !noted {
			s.at[m] = time.Now()
		}
	}
	if event.Type == watch.Error {
		s.failure = apierrors.FromObject(event.Object)
	}
	if event.Type == watch.Deleted {
		s.at[lastTemporaryGone] = time.Now()
	}
	switch object := event.Object.(type) {
	case *snapshotv1.VolumeSnapshot:
		first(snapshotAsked, true)
		first(snapshotReady, object.Status != nil && ptr.Deref(object.Status.ReadyToUse, false))
	case *batchv1.Job:
		first(jobCreated, true)
		first(jobDeleted, event.Type == watch.Deleted || object.DeletionTimestamp != nil)
	case *corev1.PersistentVolumeClaim:
		first(cloneBound, object.Spec.VolumeName != "")
	case *corev1.Secret:
		first(orderGiven, true)
	case *corev1.Pod:
		first(moverEnded, slices.ContainsFunc(object.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Terminated != nil }))
	case *backupapi.VolumeBackup:
		first(restorable, object.Status.Timeline.Confirmed != nil)
		first(completed, object.Status.Phase == backupapi.PhaseCompleted)
	}
}

func (s *sightings) awaitAll(t *tenant) (at map[milestone]time.Time) {
	t.Helper()
	t.await(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		t.must(s.failure)
		at = maps.Clone(s.at)
		return unless(len(at) == int(milestones), "only these milestones were seen: %v", at)
	})
	return at
}

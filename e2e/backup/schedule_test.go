//go:build e2e

package backup

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
)

func TestScheduleKeepsTheNewestAndTheHeldAndItsDeletionKeepsBoth(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "schedule")
	picked, other := shop.newClaim("picked", block, mebibyte), shop.newClaim("other", block, mebibyte)
	picked.Labels = map[string]string{"app": "db"}
	shop.create(picked)
	shop.create(other)
	shop.awaitBound(picked)
	shop.awaitReady(shop.repository())
	schedule := &backupapi.BackupSchedule{ObjectMeta: shop.named("often"), Spec: backupapi.BackupScheduleSpec{
		RepositoryName: repositoryName, Schedule: "@every 10s", TimeZone: "Europe/Berlin",
		Selector: metav1.LabelSelector{MatchLabels: picked.Labels},
	}}
	shop.create(schedule)

	// completed lists them oldest first, and checks the rules that hold at every moment.
	completed := func() (names []string) {
		backups, running := shop.backups(client.MatchingLabels{backupapi.ScheduleLabel: schedule.Name}), 0
		slices.SortFunc(backups, func(a, b backupapi.VolumeBackup) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		for _, backup := range backups {
			shop.must(unless(backup.Spec.Source.PersistentVolumeClaimName == picked.Name, "%s is of a claim that was not picked", backup.Name))
			if readiness(&backup).Status == metav1.ConditionTrue {
				names = append(names, backup.Name)
			} else {
				running++
			}
		}
		shop.must(unless(running <= 1, "%d runs overlap", running))
		return names
	}
	var made []string
	shop.await(func() error { made = completed(); return unless(len(made) >= 3, "only %v have completed", made) })

	shop.patch(&backupapi.VolumeBackup{ObjectMeta: shop.named(made[0])}, `{"spec":{"hold":true}}`)
	// Suspending would stop retention too.
	shop.patch(schedule, `{"spec":{"schedule":"0 0 29 2 *","retention":{"last":1}}}`)
	shop.await(func() error {
		left := completed()
		return unless(len(shop.backups()) == 2 && len(left) == 2 && left[0] == made[0] && left[1] != made[1], "of %v there are %v, want the held and the newest", made, left)
	})
	shop.awaitObject(schedule, func() error { return unless(schedule.Status.LastSuccessTime != nil, "the schedule reports no success") })

	shop.remove(schedule)
	repository := shop.repository()
	shop.patch(repository, syncNow)
	shop.awaitObject(repository, func() error {
		return unless(repository.Status.Backups != nil && *repository.Status.Backups == 2 && len(shop.backups()) == 2, "the bucket does not hold just those two")
	})
	shop.awaitStorage(2, 1)
}

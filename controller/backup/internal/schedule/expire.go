package schedule

import (
	"context"
	"time"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/internal/reconcile"
)

// failuresShown is how many failed runs of each claim stay, to be looked into.
const failuresShown = 3

// expire deletes the backups that retention does not keep, and old failures.
func (c *Controller) expire(ctx context.Context, p *pass, all []made, zone *time.Location) error {
	expired, failures := surplus(all, p.Object.Spec.Retention, zone)
	if len(expired)+len(failures) == 0 {
		return nil
	}
	uses, err := kube.UsesOf(ctx, c, p.Object.Namespace)
	if err != nil {
		return err
	}
	for i, m := range append(expired, failures...) {
		if protected(uses, m) {
			// Nothing wakes the schedule when a restore ends.
			p.RequeueAfter(time.Minute)
			continue
		}
		// A failure takes no data with it. Whatever it did store is found again by the repository.
		policy := backupapi.DeletionPolicyRetain
		if i < len(expired) {
			policy = backupapi.DeletionPolicyDelete
		}
		// Both writes fail if a hold has been set meanwhile.
		if err := reconcile.EditMetadata(ctx, c, m.Object, func(run.Object) { *m.policy = policy }); err != nil {
			return err
		}
		if err := c.RemoveUnchanged(ctx, m.Object); err != nil {
			return err
		}
	}
	return nil
}

// surplus takes runs newest first. Only those that can be restored count towards retention.
func surplus(all []made, policy *backupapi.Retention, zone *time.Location) (expired, failures []made) {
	histories, failed := map[string][]made{}, map[string]int{}
	for _, m := range all {
		switch status := m.Run(); {
		case status.IsReady():
			histories[m.history()] = append(histories[m.history()], m)
		case status.Phase == backupapi.PhaseFailed:
			if failed[m.claim]++; failed[m.claim] > failuresShown {
				failures = append(failures, m)
			}
		}
	}
	if policy == nil {
		return nil, failures
	}
	for _, history := range histories {
		times := make([]time.Time, len(history))
		for i, m := range history {
			times[i] = m.time
		}
		for i, keep := range retained(times, *policy, zone) {
			if !keep {
				expired = append(expired, history[i])
			}
		}
	}
	return expired, failures
}

func protected(uses kube.Uses, m made) bool {
	switch object := m.Object.(type) {
	case *backupapi.VolumeBackup:
		return uses.Protect(object) != ""
	case *backupapi.VolumeGroupBackup:
		return uses.ProtectGroup(object) != ""
	default:
		return true
	}
}

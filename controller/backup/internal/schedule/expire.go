package schedule

import (
	"cmp"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/run"
	"github.com/cistern-storage/cistern/internal/reconcile"
)

const (
	// failuresShown is how many failed runs of each claim stay, to be looked into.
	failuresShown = 3
	// expiredAnnotation marks a policy of Delete as retention's and not the user's,
	// so that it is taken back if the deletion does not follow.
	expiredAnnotation = "backup.cistern.dev/expired"
)

// expire deletes the backups that retention does not keep, and old failures.
func (c *Controller) expire(ctx context.Context, p *pass, all []made, zone *time.Location) error {
	doomed, err := c.doomed(ctx, p, all, zone)
	if err != nil {
		return err
	}
	for _, m := range all {
		policy, goes := doomed[m.GetUID()]
		if _, marked := m.GetAnnotations()[expiredAnnotation]; !goes && !marked {
			continue
		}
		// Both writes fail if a hold has been set meanwhile.
		if err := reconcile.EditMetadata(ctx, c, m.Object, func(run.Object) { m.setPolicy(cmp.Or(policy, backupapi.DeletionPolicyRetain)) }); err != nil {
			return err
		}
		if goes {
			if err := c.RemoveUnchanged(ctx, m.Object); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m made) setPolicy(policy backupapi.DeletionPolicy) {
	marks := metav1.ObjectMeta{Annotations: m.GetAnnotations()}
	delete(marks.Annotations, expiredAnnotation)
	if policy == backupapi.DeletionPolicyDelete {
		metav1.SetMetaDataAnnotation(&marks, expiredAnnotation, "true")
	}
	m.SetAnnotations(marks.Annotations)
	*m.policy = policy
}

// doomed returns what is to go now, and under which policy.
func (c *Controller) doomed(ctx context.Context, p *pass, all []made, zone *time.Location) (map[types.UID]backupapi.DeletionPolicy, error) {
	var repositories backupapi.BackupRepositoryList
	if err := c.List(ctx, &repositories, client.InNamespace(p.Object.Namespace)); err != nil {
		return nil, fmt.Errorf("listing repositories: %w", err)
	}
	damaged := map[string]time.Time{}
	for i := range repositories.Items {
		if status := repositories.Items[i].Status; status.DamagedBackups > 0 {
			damaged[repositories.Items[i].Name] = cmp.Or(status.LastVerifyTime, status.LastPruneTime, &metav1.Time{}).Time
		}
	}
	doomed := map[types.UID]backupapi.DeletionPolicy{}
	expired, failures := surplus(all, p.Object.Spec.Retention, zone, damaged)
	if len(expired)+len(failures) == 0 {
		return doomed, nil
	}
	uses, err := kube.UsesOf(ctx, c, p.Object.Namespace)
	if err != nil {
		return nil, err
	}
	// A failure takes no data with it. Whatever it did store is found again by the repository.
	for policy, list := range map[backupapi.DeletionPolicy][]made{backupapi.DeletionPolicyDelete: expired, backupapi.DeletionPolicyRetain: failures} {
		for _, m := range list {
			if protected(uses, m) {
				// Nothing wakes the schedule when a restore ends.
				p.RequeueAfter(time.Minute)
			} else {
				doomed[m.GetUID()] = policy
			}
		}
	}
	return doomed, nil
}

// surplus takes runs newest first. Only those that can be restored count towards retention.
// Where damage was found, any backup from before then may be the last intact one.
func surplus(all []made, policy *backupapi.Retention, zone *time.Location, damaged map[string]time.Time) (expired, failures []made) {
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
		if history[0].time.Before(damaged[history[0].repository]) {
			continue
		}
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

package restore

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/internal/reconcile"
)

// The values of RestoredAnnotation hold no UID, so that they outlast a claim or a volume that is created again.
func noteOnVolume(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("%s for %s/%s", kube.RestoreSource(claim), claim.Namespace, claim.Name)
}

func noteOnClaim(claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("%s into %s", kube.RestoreSource(claim), claim.Spec.VolumeName)
}

func wrongVolume(claim *corev1.PersistentVolumeClaim) *reconcile.Halt {
	return reconcile.Stalled("RestoreFailed",
		"the claim is bound to PersistentVolume %q, which was not restored from the backup: stop what uses it, have that volume retained, and create the claim again", claim.Spec.VolumeName)
}

// unchecked reports whether a claim is bound, and does not yet say whether that is to its backup's data.
func unchecked(claim *corev1.PersistentVolumeClaim) bool {
	return kube.RestoreSource(claim) != "" && claim.Status.Phase == corev1.ClaimBound && claim.DeletionTimestamp == nil &&
		claim.Annotations[backupapi.RestoredAnnotation] != noteOnClaim(claim) &&
		claim.Annotations[backupapi.RestoreFailedAnnotation] != wrongVolume(claim).Message
}

// checkBinding exists because Kubernetes binds a claim to any free volume that fits,
// whatever its data source, and may do so before the restore has begun.
func (c *Controller) checkBinding(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	var volume corev1.PersistentVolume
	if err := kube.Need(ctx, c.Live, "PersistentVolume", "", claim.Spec.VolumeName, &volume); err != nil {
		return err
	}
	if volume.Labels[backupapi.RestoredLabel] != string(claim.UID) && volume.Annotations[backupapi.RestoredAnnotation] != noteOnVolume(claim) {
		return c.fail(ctx, claim, wrongVolume(claim))
	}
	return reconcile.EditMetadata(ctx, c, claim, func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, backupapi.RestoredAnnotation, noteOnClaim(c))
	})
}

// Package restore fills claims whose dataSourceRef names a VolumeBackup. A mover
// writes to a Block volume in Cistern's namespace, which is then handed over.
package restore

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/metrics"
	"github.com/cistern-storage/cistern/controller/backup/internal/movers"
	"github.com/cistern-storage/cistern/controller/backup/internal/stores"
	"github.com/cistern-storage/cistern/internal/reconcile"
	"github.com/cistern-storage/cistern/internal/workorder"
)

const (
	// detaching is what a claim awaits while it has the finalizer.
	detaching = "detaching"
	// retrySoon follows a write that lost a race.
	retrySoon = 50 * time.Millisecond
)

// Controller reconciles the claims that ask for a restore. A claim's status is
// not ours to write, so it speaks through events.
type Controller struct {
	*kube.Cluster
	Stores *stores.Stores
	Movers *movers.Movers
	// Filesystems allows restores that a node will mount.
	Filesystems bool

	// told holds the last message for each claim, so that it is not repeated.
	told sync.Map
}

// Setup adds the controller to a manager.
func (c *Controller) Setup(ctx context.Context, mgr ctrl.Manager) error {
	newList := func() client.ObjectList { return &corev1.PersistentVolumeClaimList{} }
	restores := predicate.NewPredicateFuncs(func(o client.Object) bool {
		claim, ok := o.(*corev1.PersistentVolumeClaim)
		return ok && kube.RestoreSource(claim) != ""
	})
	underWay := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, o client.Object) []ctrl.Request {
		// Only the last event of an attachment can end a wait.
		if o.GetDeletionTimestamp() == nil && len(o.GetFinalizers()) > 0 {
			return nil
		}
		return reconcile.Matching(ctx, c, newList(), client.MatchingFields{kube.AwaitsIndex: detaching})
	})
	return errors.Join(
		reconcile.Index(ctx, mgr.GetFieldIndexer(), &corev1.PersistentVolumeClaim{}, kube.AwaitsIndex, func(claim *corev1.PersistentVolumeClaim) (values []string) {
			if kube.AwaitsRestore(claim) {
				values = append(values, kube.Awaited(backupapi.KindVolumeBackup, kube.RestoreSource(claim)))
			}
			if begun(claim) {
				values = append(values, detaching)
			}
			return values
		}),
		c.Movers.Wake(ctrl.NewControllerManagedBy(mgr), kube.KindClaim).Named("restore").
			For(&corev1.PersistentVolumeClaim{}, builder.WithPredicates(restores)).
			Watches(&backupapi.VolumeBackup{}, c.Awaiting(backupapi.KindVolumeBackup, newList)).
			Watches(&storagev1.VolumeAttachment{}, underWay).
			Complete(c),
	)
}

func begun(claim *corev1.PersistentVolumeClaim) bool {
	return controllerutil.ContainsFinalizer(claim, backupapi.Finalizer)
}

// Reconcile takes one claim's restore a step further.
func (c *Controller) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var claim *corev1.PersistentVolumeClaim
	// The cache spares most claims a request. The rest are read again, because a
	// stale one would start a finished restore anew.
	for _, from := range []client.Reader{c, c.Live} {
		claim = &corev1.PersistentVolumeClaim{}
		if _, err := kube.Find(ctx, from, req.Namespace, req.Name, claim); err != nil {
			return ctrl.Result{}, err
		}
		if !kube.AwaitsRestore(claim) && !begun(claim) && !unchecked(claim) {
			c.told.Delete(req.NamespacedName)
			return ctrl.Result{}, nil
		}
	}
	err := c.step(ctx, claim)
	halt, halted := errors.AsType[*reconcile.Halt](err)
	switch {
	case !halted && kube.IgnoreStale(err) != nil:
		c.tell(claim, corev1.EventTypeWarning, "Retrying", err.Error())
		return ctrl.Result{}, err
	case !halted && err != nil:
		return ctrl.Result{RequeueAfter: retrySoon}, nil //nolint:nilerr // a stale read is no failure
	case !halted:
		return ctrl.Result{}, nil
	case halt.IsWaiting():
		c.tell(claim, corev1.EventTypeNormal, halt.Reason, halt.Message)
		return ctrl.Result{RequeueAfter: kube.Poll}, nil
	default:
		c.tell(claim, corev1.EventTypeWarning, halt.Reason, halt.Message)
		return ctrl.Result{}, nil
	}
}

func (c *Controller) tell(claim *corev1.PersistentVolumeClaim, eventType, reason, message string) {
	said := string(claim.UID) + message
	if last, _ := c.told.Swap(client.ObjectKeyFromObject(claim), said); last != said {
		c.Events.Eventf(claim, nil, eventType, reason, "Restore", "%.1000s", message)
	}
}

func (c *Controller) step(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if begun(claim) {
		// Once a volume is marked as restored, the only way is forward.
		if restored, err := c.completeHandover(ctx, claim); restored || err != nil {
			return err
		}
	}
	switch {
	case kube.AwaitsRestore(claim):
	case unchecked(claim):
		return c.checkBinding(ctx, claim)
	default:
		return c.release(ctx, claim)
	}
	err := c.fill(ctx, claim)
	if refusal, refused := kube.Refusal(err); refused && begun(claim) {
		return c.fail(ctx, claim, refusal)
	}
	if err != nil {
		return err
	}
	_, err = c.completeHandover(ctx, claim)
	return err
}

// fill returns nil once a volume holds the backup and is marked as restored.
func (c *Controller) fill(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	owner := kube.AsOwner(kube.KindClaim, claim)
	staged := &corev1.PersistentVolumeClaim{}
	if _, err := kube.Find(ctx, c.Live, c.Namespace, movers.Name(owner), staged); err != nil {
		return err
	}
	if staged.DeletionTimestamp != nil {
		return reconcile.Waiting("CleaningUp", "waiting for the volume of an earlier attempt to go")
	}
	if !metav1.HasAnnotation(staged.ObjectMeta, handoverAnnotation) {
		plan, err := c.plan(ctx, claim)
		if err != nil {
			return err
		}
		if err := reconcile.EditMetadata(ctx, c, claim, func(c *corev1.PersistentVolumeClaim) { controllerutil.AddFinalizer(c, backupapi.Finalizer) }); err != nil {
			return err
		}
		var progress backupapi.RunStatus
		_, err = c.Movers.Run(ctx, movers.Work{Owner: owner, Target: &plan.target, Order: func(ctx context.Context) (workorder.Order, error) {
			repository, stored, err := c.Stores.ToRead(ctx, plan.backup)
			return workorder.Order{Repository: repository, Restore: stored}, err
		}}, &progress)
		if err != nil {
			return withProgress(err, progress.Progress)
		}
		if err := plan.handover.record(ctx, c, staged); err != nil {
			return err
		}
	}
	return c.markRestored(ctx, claim, staged)
}

// withProgress reports in tenths, so that a long restore makes few events.
func withProgress(err error, progress string) error {
	if _, refused := kube.Refusal(err); refused || len(progress) != len("10%") {
		return err
	}
	return reconcile.Waiting("Transferring", "the mover has restored %c0%%", progress[0])
}

// fail gives up, and leaves the reason on the claim.
func (c *Controller) fail(ctx context.Context, claim *corev1.PersistentVolumeClaim, why *reconcile.Halt) error {
	if err := reconcile.EditMetadata(ctx, c, claim, func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, backupapi.RestoreFailedAnnotation, why.Message)
	}); err != nil {
		return err
	}
	metrics.Ended(metrics.Restore, false)
	c.tell(claim, corev1.EventTypeWarning, "RestoreFailed", why.Message)
	return c.release(ctx, claim)
}

func (c *Controller) release(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if _, err := c.Movers.CleanUp(ctx, kube.AsOwner(kube.KindClaim, claim)); err != nil {
		return err
	}
	return reconcile.EditMetadata(ctx, c, claim, func(c *corev1.PersistentVolumeClaim) { controllerutil.RemoveFinalizer(c, backupapi.Finalizer) })
}

// Package run is the life that backups, groups and exports share: they advance
// until they succeed or fail, and then clean up.
package run

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	backupapi "github.com/cistern-storage/cistern/api/backup/v1alpha1"
	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/controller/backup/internal/metrics"
	"github.com/cistern-storage/cistern/internal/reconcile"
)

// ReasonStored is the reason of Ready on a run that succeeded.
const ReasonStored = "Stored"

// Object is a kind that runs once.
type Object interface {
	reconcile.Object
	RunStatus() *backupapi.RunStatus
}

// Life is what differs between the kinds.
type Life[T Object] struct {
	Operation metrics.Operation
	// Timeout is how long a run may take once it has started.
	Timeout time.Duration
	// Success is the message of Ready once the run has succeeded.
	Success string
	// Advance returns nil when the data is in the bucket, a wait until then, and
	// any other halt to fail the run.
	Advance func(context.Context, *reconcile.Pass[T]) error
	// CleanUp deletes the temporary objects and reports whether they are gone.
	CleanUp func(context.Context, T) (gone bool, err error)
	// Dispose, if set, carries out the deletion policy.
	Dispose func(context.Context, T) error
}

// Step is a reconcile.Loop's step.
func (l Life[T]) Step(ctx context.Context, p *reconcile.Pass[T]) error {
	if p.Object.GetDeletionTimestamp() != nil {
		return l.finalize(ctx, p)
	}
	if err := p.EditMetadata(ctx, func(o T) { controllerutil.AddFinalizer(o, backupapi.Finalizer) }); err != nil {
		return err
	}
	if !p.Object.RunStatus().Settled() {
		if err := l.settle(ctx, p); err != nil {
			return err
		}
	}
	l.cleanUp(ctx, p)
	if ready := meta.FindStatusCondition(p.Object.RunStatus().Conditions, reconcile.Ready); ready != nil && ready.Status == metav1.ConditionFalse {
		return reconcile.Stalled(ready.Reason, "%s", ready.Message)
	}
	return nil
}

func (l Life[T]) settle(ctx context.Context, p *reconcile.Pass[T]) error {
	if p.Object.RunStatus().Phase == "" {
		p.Object.RunStatus().Phase = backupapi.PhasePending
	}
	err := l.Advance(ctx, p)
	status := p.Object.RunStatus()
	started := status.Timeline.Started
	refusal, refused := kube.Refusal(err)
	switch {
	case err == nil:
		status.Phase, status.Progress = backupapi.PhaseCleaningUp, "100%"
		if started == nil {
			// It was found in the bucket, so there is nothing to clean up.
			status.Phase = backupapi.PhaseCompleted
		} else {
			Mark(&status.Timeline.Confirmed)
		}
		p.SetCondition(reconcile.Ready, metav1.ConditionTrue, ReasonStored, l.Success)
	case refused:
		status.Phase = backupapi.PhaseFailed
		p.SetCondition(reconcile.Ready, metav1.ConditionFalse, refusal.Reason, refusal.Message)
	case started != nil && time.Since(started.Time) > l.Timeout:
		status.Phase = backupapi.PhaseFailed
		p.SetCondition(reconcile.Ready, metav1.ConditionFalse, "TimedOut", "not done after "+l.Timeout.String()+": "+err.Error())
	default:
		if started != nil {
			p.RequeueAfter(l.Timeout - time.Since(started.Time))
		}
		return err
	}
	// Cleaning up removes the evidence, so the outcome is written first.
	if err := p.SaveStatus(ctx); err != nil {
		return err
	}
	if started != nil || err != nil {
		metrics.Ended(l.Operation, err == nil)
	}
	return nil
}

// cleanUp logs its errors, because Ready has the outcome to tell.
func (l Life[T]) cleanUp(ctx context.Context, p *reconcile.Pass[T]) {
	status := p.Object.RunStatus()
	if !Dirty(status) {
		return
	}
	gone, err := l.CleanUp(ctx, p.Object)
	if err != nil && ctx.Err() == nil {
		ctrl.LoggerFrom(ctx).Error(err, "Cleaning up")
	}
	if !gone || err != nil {
		p.RequeueAfter(kube.Poll)
		return
	}
	Mark(&status.Timeline.CleanedUp)
	if status.Phase == backupapi.PhaseCleaningUp {
		status.Phase = backupapi.PhaseCompleted
		metrics.Timed(status.Timeline)
	}
}

// finalize does not wait for the temporary objects to go: a CSI driver that is
// down would otherwise keep a namespace from being deleted.
func (l Life[T]) finalize(ctx context.Context, p *reconcile.Pass[T]) error {
	if !controllerutil.ContainsFinalizer(p.Object, backupapi.Finalizer) {
		return nil
	}
	if Dirty(p.Object.RunStatus()) {
		if _, err := l.CleanUp(ctx, p.Object); err != nil {
			return err
		}
	}
	if l.Dispose != nil {
		if err := l.Dispose(ctx, p.Object); err != nil {
			if kube.IgnoreHalt(err) != nil {
				return err
			}
			// Until it goes, the backup can still be restored.
			return reconcile.Waiting("DeletionWaits", "deletion waits: %v", err).After(kube.Poll).Harmless()
		}
	}
	return p.EditMetadata(ctx, func(o T) { controllerutil.RemoveFinalizer(o, backupapi.Finalizer) })
}

// Start records that a run has begun. Nothing temporary is created before that is written.
func Start[T Object](ctx context.Context, p *reconcile.Pass[T], first backupapi.Phase) error {
	p.Object.RunStatus().Phase = first
	Mark(&p.Object.RunStatus().Timeline.Started)
	return p.SaveStatus(ctx)
}

// Dirty reports whether a run may have temporary objects.
func Dirty(status *backupapi.RunStatus) bool {
	return status.Timeline.Started != nil && status.Timeline.CleanedUp == nil
}

// Busy reports whether a run has anything left to do.
func Busy(status *backupapi.RunStatus) bool { return !status.Settled() || Dirty(status) }

// Mark sets a time to now, unless it is set.
func Mark(at **metav1.MicroTime) {
	if *at == nil {
		*at = new(metav1.NowMicro())
	}
}

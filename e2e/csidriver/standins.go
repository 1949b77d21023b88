//go:build linux

package main

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/cistern-storage/cistern/e2e/csidriver/control"
)

const attachRetry = time.Second

// addStandIns does the little that tests need of csi-attacher and csi-resizer.
func addStandIns(mgr manager.Manager, d *driver) error {
	c := mgr.GetClient()
	return errors.Join(
		builder.ControllerManagedBy(mgr).For(&storagev1.VolumeAttachment{}).Complete(reconcile.AsReconciler(c, attacher{c, d})),
		builder.ControllerManagedBy(mgr).For(&corev1.PersistentVolumeClaim{}).Complete(reconcile.AsReconciler(c, resizer{c, d})),
	)
}

type attacher struct {
	client.Client
	driver *driver
}

func (a attacher) Reconcile(ctx context.Context, attachment *storagev1.VolumeAttachment) (reconcile.Result, error) {
	if attachment.Spec.Attacher != control.DriverName || attachment.Status.Attached {
		return reconcile.Result{}, nil
	}
	var pv corev1.PersistentVolume
	if err := a.Get(ctx, client.ObjectKey{Name: ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")}, &pv); err != nil {
		return reconcile.Result{}, err
	}
	v, err := find(a.driver, a.driver.volumes, pv.Spec.CSI.VolumeHandle)
	if err != nil {
		return reconcile.Result{}, err
	}
	refused := attachment.Status.AttachError != nil
	faults := v.tenant.observe(func(faults control.Faults, seen *control.Report) {
		if faults.AttachLimit && !refused {
			seen.RefusedAttachments++
		}
	})
	if !faults.AttachLimit {
		attachment.Status = storagev1.VolumeAttachmentStatus{Attached: true}
		return reconcile.Result{}, a.Status().Update(ctx, attachment)
	}
	if !refused {
		attachment.Status.AttachError = &storagev1.VolumeError{
			Time:      metav1.Now(),
			Message:   status.Error(codes.ResourceExhausted, "the node is at its attach limit").Error(),
			ErrorCode: new(int32(codes.ResourceExhausted)),
		}
		err = a.Status().Update(ctx, attachment)
	}
	return reconcile.Result{RequeueAfter: attachRetry}, err
}

// resizer grows a volume, but not a filesystem on it.
type resizer struct {
	client.Client
	driver *driver
}

func (r resizer) Reconcile(ctx context.Context, claim *corev1.PersistentVolumeClaim) (reconcile.Result, error) {
	wanted := claim.Spec.Resources.Requests
	if claim.Status.Phase != corev1.ClaimBound || wanted.Storage().Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return reconcile.Result{}, nil
	}
	var pv corev1.PersistentVolume
	if err := r.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &pv); err != nil || pv.Spec.CSI == nil {
		return reconcile.Result{}, err
	}
	if err := r.driver.grow(pv.Spec.CSI.VolumeHandle, wanted.Storage().Value()); err != nil {
		return reconcile.Result{}, err
	}
	pv.Spec.Capacity, claim.Status.Capacity = wanted, wanted
	if err := r.Update(ctx, &pv); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, r.Status().Update(ctx, claim)
}

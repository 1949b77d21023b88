package backup

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
	"github.com/cistern-storage/cistern/driver/mover"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

// node stands in for a kubelet: it runs the real mover, in this process, for each
// Pod that the real Job controller makes.
type node struct {
	storage
	// hooks holds a hook for some tenants' namespaces.
	hooks sync.Map
}

// hook runs when a Pod has its volumes. If it returns a status, the Pod ends so and no mover runs.
type hook func(ctx context.Context, pod *corev1.Pod) *corev1.PodStatus

func (n *node) orderPath(pod *corev1.Pod) string { return n.path(string(pod.UID) + ".order") }

// project writes the Pod's Secret to its file, all at once.
func (n *node) project(ctx context.Context, pod *corev1.Pod) error {
	var secret corev1.Secret
	if err := n.get(ctx, pod.Namespace, pod.Spec.Volumes[0].Secret.SecretName, &secret); err != nil {
		return err
	}
	file, err := os.CreateTemp(n.dir, "order")
	if err != nil {
		return err
	}
	_, err = file.Write(secret.Data["order.json"])
	return errors.Join(err, file.Close(), os.Rename(file.Name(), n.orderPath(pod)))
}

func (n *node) runPod(ctx context.Context, pod *corev1.Pod) error {
	paths := mover.Paths{Order: n.orderPath(pod), Result: filepath.Join(n.dir, string(pod.UID)+".result")}
	err := program.Poll(ctx, func(ctx context.Context) error {
		for _, v := range pod.Spec.Volumes {
			if v.PersistentVolumeClaim != nil {
				volume, err := n.volumeOf(ctx, pod.Namespace, v.PersistentVolumeClaim.ClaimName)
				if err != nil {
					return err
				}
				paths.Device = n.path(volume.Spec.CSI.VolumeHandle)
			}
		}
		return n.project(ctx, pod)
	})
	if err != nil {
		return err
	}
	owner, _ := kube.OwnerOf(pod)
	stored, _ := n.hooks.Load(owner.Namespace)
	if h, ok := stored.(hook); ok {
		if status := h(ctx, pod); status != nil {
			return n.setStatus(ctx, pod, *status)
		}
	}
	if err := n.setStatus(ctx, pod, running()); err != nil {
		return err
	}
	exitCode := int32(0)
	if mover.Run(ctx, paths, io.Discard) != nil {
		exitCode = 1
	}
	message, err := os.ReadFile(paths.Result)
	return errors.Join(err, n.setStatus(ctx, pod, exited(exitCode, string(message))))
}

func (n *node) setStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var current corev1.Pod
		if err := n.get(ctx, pod.Namespace, pod.Name, &current); err != nil {
			return err
		}
		status.QOSClass = current.Status.QOSClass
		current.Status = status
		return n.Status().Update(ctx, &current)
	})
}

func running() corev1.PodStatus {
	state := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	return corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{{Name: "mover", State: state}}}
}

func exited(code int32, message string) corev1.PodStatus {
	state := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Message: message}}
	status := corev1.PodStatus{Phase: corev1.PodSucceeded, ContainerStatuses: []corev1.ContainerStatus{{Name: "mover", State: state}}}
	if code != 0 {
		status.Phase = corev1.PodFailed
	}
	return status
}

// follow calls react for every event on a kind until ctx ends.
func follow[T client.Object](ctx context.Context, tasks *sync.WaitGroup, c client.WithWatch, list client.ObjectList, react func(watch.EventType, T)) {
	tasks.Go(func() {
		for ctx.Err() == nil {
			// Until the kind's CRD is installed, this fails.
			_ = program.Poll(ctx, func(context.Context) error {
				w, err := c.Watch(ctx, list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
				if err != nil {
					return err
				}
				for event := range w.ResultChan() {
					if object, ok := event.Object.(T); ok {
						react(event.Type, object)
					}
				}
				return nil
			})
		}
	})
}

// converge returns a reaction that calls act, on a fresh copy of the object, until it succeeds or the object has gone.
func converge[T client.Object](ctx context.Context, tasks *sync.WaitGroup, c client.Reader, wanted func(watch.EventType, T) bool, act func(context.Context, T) error) func(watch.EventType, T) {
	return func(event watch.EventType, object T) {
		if !wanted(event, object) {
			return
		}
		tasks.Go(func() {
			// What never succeeds shows in the test that waits for it.
			_ = program.Poll(ctx, func(ctx context.Context) error {
				if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
					return client.IgnoreNotFound(err)
				}
				return act(ctx, object)
			})
		})
	}
}

func added[T client.Object](event watch.EventType, _ T) bool { return event == watch.Added }

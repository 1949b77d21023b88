//go:build e2e

package backup

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/cistern-storage/cistern/e2e/csidriver/control"
)

func TestRestoreIntoALargerClaimOfAClassThatWaitsForItsConsumer(t *testing.T) {
	t.Parallel()
	const size = 16 * mebibyte
	shop := newTenant(t, "late")
	device, files := shop.newClaim("device", block, size), shop.newClaim("files", filesystem, size)
	shop.create(device)
	shop.create(files)
	app := shop.mount(device, files)
	app.fill(pathOf(device), mebibyte)
	app.fill(pathOf(files)+"/table", mebibyte)

	var restored []*claim
	for _, source := range []*claim{device, files} {
		c := shop.newRestore("from-"+source.Name, shop.backUp(source.Name, source))
		c.Spec.StorageClassName = new(shop.lateClass())
		c.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("32Mi")
		shop.create(c)
		restored = append(restored, c)
	}
	// The first of them has had the length of a backup to go wrong in.
	shop.awaitStorage(2, 2)
	shop.must(leftovers(shop.ctx, workOf(restored[0])))

	reader := shop.mount(restored...)
	if reader.checksumOfFirst(size, restored[0]) != app.checksum(device) || reader.checksum(restored[1]) != app.checksum(files) {
		t.Error("the restored data differs")
	}
	for _, c := range restored {
		volume := shop.awaitBound(c).Spec
		if volume.StorageClassName != shop.lateClass() || volume.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain ||
			volume.Capacity.Storage().Value() != 2*size || volume.NodeAffinity == nil {
			t.Errorf("%s is bound to %+v, want the class, its policy Retain, 32Mi and a node affinity", c.Name, volume)
		}
		shop.awaitNoLeftovers(c)
	}
}

func TestRefusedRestoresSayWhyAndProvisionNothing(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "refused")
	data, _ := shop.filledVolume("data", 4*mebibyte)
	backup := shop.backUp("first", data)
	// Any attempt to provision would now be counted.
	shop.inject(control.Faults{Hold: control.Provision})

	small, mounted := shop.newRestore("too-small", backup), shop.newRestore("no-filesystem", backup)
	small.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("3Mi")
	mounted.Spec.VolumeMode = new(filesystem)
	for c, reason := range map[*claim]string{small: "4Mi", mounted: "filesystem"} {
		shop.create(c)
		shop.awaitEvent(c, corev1.EventTypeWarning, reason)
		shop.must(leftovers(shop.ctx, workOf(c)))
	}
	if held := shop.driverReport().Held; held > 0 {
		t.Errorf("%d volumes were asked for", held)
	}
}

func TestClaimDeletedWhileItIsFilledLeavesNothing(t *testing.T) {
	t.Parallel()
	shop := newTenant(t, "abandoned")
	data, _ := shop.filledVolume("data", 4*mebibyte)
	backup := shop.backUp("first", data)

	shop.inject(control.Faults{Hold: control.Publish})
	// Its class retains volumes, but nobody has ever had this one.
	c := shop.newRestore("restored", backup)
	c.Spec.StorageClassName = new(shop.lateClass())
	shop.create(c)
	consumer := shop.newPod(c)
	shop.create(consumer.Pod)
	shop.awaitHeld()
	shop.remove(consumer.Pod)
	shop.must(shop.client.Delete(shop.ctx, c))

	shop.inject(control.Faults{})
	shop.awaitGone(c)
	shop.awaitNoLeftovers(c)
	shop.awaitStorage(1, 1)
}

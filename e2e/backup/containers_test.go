//go:build e2e

package backup

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cgroups are the node's, as the driver's Pod sees them.
const cgroups = "/proc/1/root/sys/fs/cgroup"

func (t *tenant) pods(namespace string, selector client.ListOption) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	t.must(suite.Client.List(t.ctx, &list, client.InNamespace(namespace), selector))
	return list.Items
}

// awaitRunning returns the IDs of the selected Pods' first containers, once one runs.
func (t *tenant) awaitRunning(selector client.ListOption) (ids []string) {
	t.Helper()
	t.await(func() error {
		for _, p := range t.pods(systemNamespace, selector) {
			if statuses := p.Status.ContainerStatuses; p.DeletionTimestamp == nil && len(statuses) > 0 && statuses[0].State.Running != nil {
				ids = append(ids, strings.TrimPrefix(statuses[0].ContainerID, "containerd://"))
			}
		}
		return unless(len(ids) > 0, "no Pod with %v is running", selector)
	})
	return ids
}

// inCgroup runs a script on the node, with $group set to a container's cgroup below each controller.
func (t *tenant) inCgroup(container, script string) {
	t.Helper()
	shell := t.pods(driverNamespace, client.HasLabels{"app"})[0]
	pod{&shell, t}.run("cd %s/pids; group=$(echo kubepods/*/pod*/%s); cd ..; %s", cgroups, container, script)
}

// kill ends containers as a crash would. Deleting their Pods would let them tidy up.
func (t *tenant) kill(selector client.ListOption) {
	t.Helper()
	for _, container := range t.awaitRunning(selector) {
		t.inCgroup(container, "kill -KILL $(cat pids/$group/cgroup.procs)")
	}
}

// slowReads limits how fast a mover reads its volume.
func (t *tenant) slowReads(selector client.ListOption, bytesPerSecond int) {
	t.Helper()
	t.inCgroup(t.awaitRunning(selector)[0], fmt.Sprintf(
		`echo "$(awk '/^b 7:/ { print $2 }' devices/$group/devices.list) %d" >blkio/$group/blkio.throttle.read_bps_device`, bytesPerSecond))
}

//go:build linux

package main

import (
	"slices"
	"strings"
	"testing"
)

func TestOnlyLoopDevicesStackedOnTheNodesImagesAreReleased(t *testing.T) {
	const disk, devtmpfs = 100, 5
	all := []loopDevice{
		{path: "kubelet's, on the volume", number: 1, backing: fileID{devtmpfs, 70}, backingDevice: 3},
		{path: "a stranger's, on the same disk", number: 2, backing: fileID{disk, 8}},
		{path: "volume", number: 3, backing: fileID{4, 7}},
		{path: "pool", number: 4, backing: fileID{disk, 7}},
		{path: "a stranger's, with the same inode", number: 6, backing: fileID{2, 7}},
		{path: "a stranger's, on a device", number: 7, backing: fileID{devtmpfs, 71}, backingDevice: 2},
	}
	var got []string
	for _, device := range stackedOn([]fileID{{disk, 7}}, all) {
		got = append(got, device.path)
	}
	if want := []string{"pool", "volume", "kubelet's, on the volume"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestCgroupVersion2IsRefused(t *testing.T) {
	if _, err := parseCgroups("0::/user.slice\n"); err == nil || !strings.Contains(err.Error(), "needs cgroup v1") {
		t.Errorf("got %v, want a refusal that names cgroup v1", err)
	}
}

func TestCgroupHierarchiesKeepTheirMountPoints(t *testing.T) {
	groups, err := parseCgroups("4:name=systemd:/a:b\n3:cpu,cpuacct:/\n2:cpuset,memory,devices,freezer,pids:/job\n0::/\n")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, group := range groups {
		got = append(got, group.mountPoint()+" "+group.path)
	}
	want := []string{"/sys/fs/cgroup/systemd /a:b", "/sys/fs/cgroup/cpu,cpuacct /", "/sys/fs/cgroup/cpuset,memory,devices,freezer,pids /job"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// stateInNode is where the node sees its folder.
const stateInNode = "/run/node"

// kubeletSysctls are host-wide, and kubelet insists on these values. It is
// shown plain files, and the kernel's values stay as they are.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

func bind(source, target string) mount {
	return mount{source: source, target: target, flags: unix.MS_BIND}
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if _, err := os.Stat(m.target); err != nil {
			if err := os.Mkdir(m.target, 0o750); err != nil {
				return err
			}
		}
		if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mounting %s: %w", m.target, err)
		}
	}
	return nil
}

// isolate furnishes the new namespaces.
func isolate(ctx context.Context, dir string) error {
	// First of all, so that no later mount reaches the host.
	if err := mountAll(mount{target: "/", flags: unix.MS_REC | unix.MS_PRIVATE}); err != nil {
		return err
	}
	groups, err := ownCgroups()
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), unix.Sethostname([]byte(nodeName)), unix.Unmount("/sys", unix.MNT_DETACH)); err != nil {
		return fmt.Errorf("leaving the host's cgroups, name and /sys: %w", err)
	}
	mounts := []mount{
		{source: "proc", target: "/proc", kind: "proc"},
		{source: "sysfs", target: "/sys", kind: "sysfs", flags: unix.MS_RDONLY},
		{source: "tmpfs", target: cgroupRoot, kind: "tmpfs", options: "mode=755"},
		{source: "tmpfs", target: "/run", kind: "tmpfs"},
		bind(dir, stateInNode),
		bind(filepath.Join(dir, "bin", cniPlugins), "/run/"+cniPlugins),
		bind(filepath.Join(dir, "var-lib"), "/var/lib"),
		bind(filepath.Join(dir, "var-log"), "/var/log"),
	}
	for _, group := range groups {
		options := group.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		mounts = append(mounts, mount{source: "cgroup", target: group.mountPoint(), kind: "cgroup", options: options})
	}
	for name, value := range kubeletSysctls {
		file := filepath.Join(dir, "sysctl-"+filepath.Base(name))
		if err := os.WriteFile(file, []byte(value+"\n"), 0o600); err != nil {
			return err
		}
		mounts = append(mounts, bind(file, "/proc/sys/"+name))
	}
	// CSI drivers need shared mounts. These peer groups are new, and the host is in none.
	mounts = append(mounts, mount{target: "/", flags: unix.MS_REC | unix.MS_SHARED})
	if err := mountAll(mounts...); err != nil {
		return err
	}
	return createNetwork(ctx)
}

func createNetwork(ctx context.Context) error {
	for _, step := range []string{
		"link set lo up",
		"link add node0 type bridge",
		"address add " + nodeIP + "/24 dev node0",
		"link set node0 up",
		// Lets clients on the node reach Services.
		"route add " + serviceCIDR + " dev node0",
	} {
		if err := runOnce(ctx, "ip "+step); err != nil {
			return err
		}
	}
	return nil
}

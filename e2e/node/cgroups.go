//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// A cgroup is a process's place in one version 1 hierarchy.
type cgroup struct {
	// controllers is as the kernel spells it: "memory", "cpu,cpuacct" or "name=systemd".
	controllers string
	path        string
}

func (c cgroup) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(c.controllers, "name="))
}

func (c cgroup) has(controller string) bool {
	return slices.Contains(strings.Split(c.controllers, ","), controller)
}

func ownCgroups() ([]cgroup, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	return parseCgroups(string(text))
}

func parseCgroups(text string) ([]cgroup, error) {
	var groups []cgroup
	for line := range strings.Lines(text) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 && fields[1] != "" {
			groups = append(groups, cgroup{controllers: fields[1], path: fields[2]})
		}
	}
	for _, needed := range []string{"cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "pids"} {
		if !slices.ContainsFunc(groups, func(c cgroup) bool { return c.has(needed) }) {
			return nil, fmt.Errorf("the node needs cgroup v1, and this machine has no v1 %q controller: "+
				"boot with systemd.unified_cgroup_hierarchy=0, or use make e2e-kind", needed)
		}
	}
	return groups, nil
}

// createCgroups moves a process into new children of the caller's cgroups, so
// that the caller's limits still hold.
func (n *node) createCgroups(groups []cgroup, pid int) error {
	var made []string
	for _, group := range groups {
		dir := filepath.Join(group.mountPoint(), group.path, n.name)
		if err := os.Mkdir(dir, 0o750); err != nil {
			return fmt.Errorf("creating a cgroup: %w", err)
		}
		made = append(made, dir)
		if err := os.WriteFile(n.path("cgroups"), []byte(strings.Join(made, "\n")), 0o600); err != nil {
			return errors.Join(err, os.Remove(dir))
		}
		if err := join(group, dir, pid); err != nil {
			return fmt.Errorf("entering a cgroup: %w", err)
		}
	}
	return nil
}

func join(group cgroup, dir string, pid int) error {
	if group.has("cpuset") {
		for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(dir, "..", setting))
			if err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(dir, setting), value, 0); err != nil {
				return err
			}
		}
	}
	if group.has("cpu") {
		// By default a whole cgroup weighs as much as one process beside it.
		if err := os.WriteFile(filepath.Join(dir, "cpu.shares"), []byte("4096"), 0); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}

func (n *node) removeCgroups() error {
	list, err := os.ReadFile(n.path("cgroups"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// A cgroup is busy until the kernel has ended the last process in it.
	return retry(context.Background(), time.Minute, func() error {
		var errs []error
		for dir := range strings.SplitSeq(string(list), "\n") {
			errs = append(errs, removeCgroup(dir))
		}
		return errors.Join(errs...)
	})
}

func removeCgroup(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.Remove(dir)
}

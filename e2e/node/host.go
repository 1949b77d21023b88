//go:build linux

package main

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	systemPath  = "/usr/sbin:/usr/bin:/sbin:/bin"
	installHint = "on Debian: apt-get install containerd runc containernetworking-plugins nftables iptables iproute2 busybox-static e2fsprogs"
	// cniPlugins is the entry among the programs that is a folder of them.
	cniPlugins = "cni-plugins"
)

// findPrograms maps the name of everything that the node runs to its path.
func findPrograms(ctx context.Context) (map[string]string, error) {
	paths := map[string]string{}
	for _, name := range []string{"containerd", "ctr", "runc", "nft", "ip", "nsenter", "losetup", "busybox"} {
		path, err := exec.LookPath(name)
		if err != nil {
			return nil, fmt.Errorf("%w; %s", err, installHint)
		}
		paths[name] = path
	}
	if err := requireStatic(paths["busybox"]); err != nil {
		return nil, err
	}
	folders := []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"}
	found := slices.IndexFunc(folders, func(folder string) bool {
		_, err := os.Stat(filepath.Join(folder, "bridge"))
		return err == nil
	})
	if found < 0 {
		return nil, fmt.Errorf("no CNI plugins in %s; %s", strings.Join(folders, ", "), installHint)
	}
	paths[cniPlugins] = folders[found]

	for _, name := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl", "coredns"} {
		find := exec.CommandContext(ctx, "tools/find", name)
		find.Stderr = os.Stderr
		path, err := find.Output()
		if err != nil {
			return nil, fmt.Errorf("finding %s: %w", name, err)
		}
		paths[name] = strings.TrimSpace(string(path))
	}
	return paths, nil
}

func requireStatic(path string) error {
	program, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	defer program.Close()
	if program.Section(".interp") != nil {
		return fmt.Errorf("%s is not statically linked; %s", path, installHint)
	}
	return nil
}

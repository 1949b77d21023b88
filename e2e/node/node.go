//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A lifetime is what the harness tells the node's first process once it may start.
type lifetime byte

const (
	// detached nodes run until they are taken down.
	detached lifetime = 'd'
	// tethered nodes also stop when the harness dies.
	tethered lifetime = 't'
)

// node is the view from the host.
type node struct {
	name string
	dir  string
	// tether is held open for as long as a tethered node may run.
	tether io.WriteCloser
}

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

func openNode() (*node, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("namespaces and loop devices need root")
	}
	name := cmp.Or(os.Getenv("E2E_NODE"), "cistern-e2e")
	if !validName.MatchString(name) {
		return nil, fmt.Errorf("E2E_NODE %q may hold only lower-case letters, digits and dashes", name)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("finding a folder for the node: %w", err)
	}
	return &node{name: name, dir: filepath.Join(cache, "cistern", "nodes", name)}, nil
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

// process returns the node's first process, or nil if the node is not running.
func (n *node) process() *os.Process {
	text, err := os.ReadFile(n.path("init.pid"))
	if err != nil {
		return nil
	}
	pid, err := strconv.Atoi(string(text))
	if err != nil {
		return nil
	}
	// The handle is taken before the check, so that a reused PID is never signalled.
	process, err := os.FindProcess(pid)
	if err != nil {
		return nil
	}
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	if err != nil || !strings.HasSuffix(string(args), "\x00"+initVerb+"\x00"+n.dir+"\x00") {
		return nil
	}
	return process
}

func (n *node) run(ctx context.Context, command []string) error {
	if err := n.up(ctx, tethered); err != nil {
		return err
	}
	return errors.Join(n.exec(ctx, command), n.down())
}

func (n *node) up(ctx context.Context, life lifetime) error {
	if n.process() != nil {
		return fmt.Errorf("%s is already up: take it down, or name another in E2E_NODE", n.name)
	}
	groups, err := ownCgroups()
	if err != nil {
		return err
	}
	programs, err := findPrograms(ctx)
	if err != nil {
		return err
	}
	if err := n.down(); err != nil {
		return fmt.Errorf("removing what an earlier node left: %w", err)
	}
	began := time.Now()
	if err := writeState(n.dir, programs); err != nil {
		return errors.Join(fmt.Errorf("writing %s: %w", n.dir, err), n.down())
	}
	if err := n.start(ctx, groups, life); err != nil {
		return errors.Join(err, n.down())
	}
	fmt.Fprintf(os.Stderr, "%s is up after %s; its logs are in %s\n", n.name, time.Since(began).Round(time.Second), n.path("log"))
	return nil
}

// start returns once the node can run Pods.
func (n *node) start(ctx context.Context, groups []cgroup, life lifetime) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program: %w", err)
	}
	first := exec.CommandContext(context.WithoutCancel(ctx), self, initVerb, n.dir)
	first.Env = []string{"PATH=" + n.path("bin") + ":" + systemPath, "HOME=" + n.dir}
	first.SysProcAttr = &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	if n.tether, err = first.StdinPipe(); err != nil {
		return fmt.Errorf("connecting to the node: %w", err)
	}
	report, err := first.StdoutPipe()
	if err != nil {
		return fmt.Errorf("connecting to the node: %w", err)
	}
	if err := first.Start(); err != nil {
		return fmt.Errorf("creating the node's namespaces: %w", err)
	}
	if err := os.WriteFile(n.path("init.pid"), []byte(strconv.Itoa(first.Process.Pid)), 0o600); err != nil {
		return errors.Join(err, first.Process.Kill())
	}
	if err := n.createCgroups(groups, first.Process.Pid); err != nil {
		return errors.Join(err, first.Process.Kill())
	}
	if _, err := n.tether.Write([]byte{byte(life)}); err != nil {
		return fmt.Errorf("starting the node: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = report.Close() })()
	outcome, err := io.ReadAll(report)
	if err != nil {
		return fmt.Errorf("waiting for the node: %w", cmp.Or(ctx.Err(), err))
	}
	if string(outcome) != readyReport {
		return fmt.Errorf("starting the node: %s", cmp.Or(string(outcome), "its first process died"))
	}
	return nil
}

// enter prepares a command that runs in one of the node's namespaces.
func (n *node) enter(ctx context.Context, namespace string, command ...string) (*exec.Cmd, error) {
	process := n.process()
	if process == nil {
		return nil, fmt.Errorf("%s is not up", n.name)
	}
	cmd := exec.CommandContext(ctx, "nsenter", append([]string{"--target", strconv.Itoa(process.Pid), namespace, "--"}, command...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd, nil
}

func (n *node) exec(ctx context.Context, command []string) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program: %w", err)
	}
	// The command keeps the host's files, but for the one that makes Services' names resolve.
	withDNS := []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0" /etc/resolv.conf && exec "$@"`, n.path("resolv.conf")}
	cmd, err := n.enter(ctx, "--net", append(withDNS, command...)...)
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		"KUBECONFIG="+n.path("admin.conf"),
		"E2E_LOAD_IMAGE="+self+" load",
		"PATH="+n.path("bin")+":"+os.Getenv("PATH"),
		// The node's addresses mean something else, or nothing, to a proxy.
		"NO_PROXY=*", "no_proxy=*",
		"AWS_EC2_METADATA_DISABLED=true",
	)
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("running %s: %w", filepath.Base(command[0]), err)
	}
	return nil
}

func (n *node) load(ctx context.Context, archive string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd, err := n.enter(ctx, "--mount", n.path("bin/ctr"), "--namespace", "k8s.io", "images", "import", "-")
	if err != nil {
		return err
	}
	cmd.Stdin = file
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("importing %s: %w: %s", archive, err, output)
	}
	return nil
}

// down removes whatever exists of the node. The folder goes last and only on
// success, because it says which loop devices and cgroups are the node's.
func (n *node) down() error {
	if _, err := os.Stat(n.dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := n.stop(); err != nil {
		return err
	}
	if err := errors.Join(n.removeCgroups(), releaseLoopDevices(n.dir)); err != nil {
		return err
	}
	return os.RemoveAll(n.dir)
}

// stop ends the first process. The kernel then ends every other process in
// the node, and its mounts and network go with the last of them.
func (n *node) stop() error {
	process := n.process()
	if process == nil {
		return nil
	}
	if err := process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("stopping the node: %w", err)
	}
	return retry(context.Background(), time.Minute, func() error {
		if n.process() != nil {
			return fmt.Errorf("the node's process %d is still running", process.Pid)
		}
		return nil
	})
}

// retry calls try until it succeeds, and otherwise returns its last error.
func retry(ctx context.Context, patience time.Duration, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", err, context.Cause(ctx))
		case <-time.After(200 * time.Millisecond):
		}
	}
}

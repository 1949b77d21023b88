//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	// initVerb runs this program as the node's first process.
	initVerb = "init"
	// readyReport is all that the first process prints, unless it fails.
	readyReport = "ready"
	// bootPatience bounds each wait for a component, on a busy machine.
	bootPatience = 5 * time.Minute
	// stopGrace lets a storage driver finish a snapshot: killed halfway, it
	// would leave a frozen filesystem that no process can leave.
	stopGrace = 3 * time.Second
)

// Command lines are split on white space. They run in the node's folder.
const (
	etcd       = `etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379`
	containerd = `containerd --config containerd.toml`
	apiserver  = `kube-apiserver --etcd-servers http://127.0.0.1:2379 --allow-privileged
		--advertise-address ` + nodeIP + ` --service-cluster-ip-range ` + serviceCIDR + `
		--tls-cert-file node.crt --tls-private-key-file node.key --token-auth-file tokens.csv
		--authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction,OwnerReferencesPermissionEnforcement
		--service-account-issuer https://kubernetes.default.svc --service-account-key-file node.key --service-account-signing-key-file node.key
		--kubelet-client-certificate node.crt --kubelet-client-key node.key --kubelet-certificate-authority ca.crt
		--kubelet-preferred-address-types InternalIP`
	controllerManager = `kube-controller-manager --kubeconfig controller-manager.conf --leader-elect=false --secure-port 0
		--use-service-account-credentials --root-ca-file ca.crt --flex-volume-plugin-dir /var/lib/flex --kube-api-qps 100 --kube-api-burst 200`
	scheduler = `kube-scheduler --kubeconfig scheduler.conf --leader-elect=false --secure-port 0`
	kubelet   = `kubelet --config kubelet.yaml --kubeconfig kubelet.conf --node-ip ` + nodeIP
	proxy     = `kube-proxy --config kube-proxy.yaml`
	dns       = `coredns -conf Corefile`
	kubectl   = `kubectl --kubeconfig admin.conf `
)

// runInit is the life of the node's first process.
func runInit(ctx context.Context, dir string) error {
	// As any other process, the signal to -1 below would reach the whole host.
	if os.Getpid() != 1 {
		return errors.New(usage)
	}
	var life [1]byte
	if _, err := io.ReadFull(os.Stdin, life[:]); err != nil {
		return fmt.Errorf("waiting for the harness: %w", err)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if lifetime(life[0]) == tethered {
		go func() {
			_, err := io.Copy(io.Discard, os.Stdin)
			stop(err)
		}()
	}
	if err := boot(ctx, dir, stop); err != nil {
		fmt.Print(err)
		return err
	}
	fmt.Print(readyReport)
	if err := os.Stdout.Close(); err != nil {
		return err
	}
	go reapOrphans()
	<-ctx.Done()
	if err := syscall.Kill(-1, syscall.SIGTERM); err != nil {
		return fmt.Errorf("stopping the node's processes: %w", err)
	}
	time.Sleep(stopGrace)
	return nil
}

// boot starts the components. If one exits, it calls fail, which stops the node.
func boot(ctx context.Context, dir string, fail context.CancelCauseFunc) error {
	if err := isolate(ctx, dir); err != nil {
		return err
	}
	if err := os.Chdir(stateInNode); err != nil {
		return err
	}
	for _, stage := range []struct{ start, await []string }{
		{
			start: []string{etcd, containerd, apiserver},
			await: []string{"ctr --namespace k8s.io images import busybox.tar", kubectl + "get --raw /readyz"},
		},
		{
			start: []string{controllerManager, scheduler, kubelet, proxy, dns},
			await: []string{
				kubectl + "wait --for=create serviceaccount/default configmap/kube-root-ca.crt",
				kubectl + "wait --for=condition=Ready node/" + nodeName,
			},
		},
	} {
		for _, line := range stage.start {
			if err := startComponent(ctx, line, fail); err != nil {
				return err
			}
		}
		for _, line := range stage.await {
			if err := retry(ctx, bootPatience, func() error { return runOnce(ctx, line) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func command(ctx context.Context, line string) *exec.Cmd {
	words := strings.Fields(line)
	return exec.CommandContext(ctx, words[0], words[1:]...)
}

func runOnce(ctx context.Context, line string) error {
	if output, err := command(ctx, line).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", line, err, output)
	}
	return nil
}

func startComponent(ctx context.Context, line string, fail context.CancelCauseFunc) error {
	cmd := command(context.WithoutCancel(ctx), line)
	log, err := os.Create(filepath.Join("log", cmd.Args[0]+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", cmd.Args[0], err)
	}
	go func() {
		exit := cmd.Wait()
		text, err := os.ReadFile(log.Name())
		fail(errors.Join(fmt.Errorf("%s exited; its log ends:\n%s", cmd.Args[0], text[max(0, len(text)-2000):]), exit, err))
	}()
	return nil
}

// reapOrphans collects container shims, which outlive their parents.
func reapOrphans() {
	for {
		if _, err := syscall.Wait4(-1, nil, 0, nil); errors.Is(err, syscall.ECHILD) {
			return
		}
	}
}

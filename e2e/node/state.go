//go:build linux

package main

import (
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cistern-storage/cistern/internal/testbed/pki"
)

// The files in config repeat these.
const (
	nodeName    = "node1"
	nodeIP      = "10.200.0.1"
	serviceCIDR = "10.96.0.0/16"
	apiServer   = "https://" + nodeIP + ":6443"
)

//go:embed config
var config embed.FS

// writeState creates the folder that the node sees as /run/node.
func writeState(dir string, programs map[string]string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	files, err := fs.Sub(config, "config")
	if err != nil {
		return err
	}
	errs := []error{os.CopyFS(dir, files)}
	for _, folder := range []string{"bin", "log", "var-lib", "var-log"} {
		errs = append(errs, os.Mkdir(filepath.Join(dir, folder), 0o750))
	}
	for name, path := range programs {
		errs = append(errs, os.Symlink(path, filepath.Join(dir, "bin", name)))
	}
	errs = append(errs, writeIdentities(dir), writeBusyboxImage(filepath.Join(dir, "busybox.tar"), programs["busybox"]))
	return errors.Join(errs...)
}

const kubeconfig = `apiVersion: v1
kind: Config
clusters: [{name: node, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: node, user: {token: %q}}]
contexts: [{name: node, context: {cluster: node, user: node}}]
current-context: node
`

// writeIdentities gives each component the identity that it has in a real
// cluster, so that RBAC and the node authorizer apply to it.
func writeIdentities(dir string) error {
	// The API server and kubelet share this certificate, as servers and as client.
	server, err := pki.NewServer(nodeIP, "10.96.0.1", "kubernetes.default.svc")
	if err != nil {
		return err
	}
	files := map[string][]byte{"ca.crt": server.CA, "node.crt": server.Cert, "node.key": server.Key}
	for _, user := range []struct{ file, name, group string }{
		{"admin", "admin", "system:masters"},
		{"controller-manager", "system:kube-controller-manager", "system:authenticated"},
		{"scheduler", "system:kube-scheduler", "system:authenticated"},
		{"kubelet", "system:node:" + nodeName, "system:nodes"},
		{"kube-proxy", "system:kube-proxy", "system:authenticated"},
	} {
		token := rand.Text()
		files["tokens.csv"] = fmt.Appendf(files["tokens.csv"], "%s,%s,%[2]s,%s\n", token, user.name, user.group)
		files[user.file+".conf"] = fmt.Appendf(nil, kubeconfig, apiServer, filepath.Join(dir, "ca.crt"), token)
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

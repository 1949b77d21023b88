// Package ociimage assembles minimal container images, with no daemon and no
// base image. The same files always give the same image.
package ociimage

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// user is numeric, so that a kubelet can tell that it is not root.
const user = "65532:65532"

// Spec describes a Linux image. It also gets public CA roots and a /tmp.
type Spec struct {
	Architecture string
	// Files maps absolute paths in the image to the executables to copy there.
	Files      map[string]string
	Entrypoint string
	Labels     map[string]string
	// Compress is worth its time only for an image that will be pushed.
	Compress bool
}

// Build assembles an image in memory.
func Build(spec Spec) (v1.Image, error) {
	layer, err := newLayer(spec)
	if err != nil {
		return nil, fmt.Errorf("pack the image's files: %w", err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: spec.Architecture,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{User: user, Entrypoint: []string{spec.Entrypoint}, Env: []string{"PATH=/bin"}, Labels: spec.Labels},
	})
	if err != nil {
		return nil, fmt.Errorf("configure the image: %w", err)
	}
	return mutate.AppendLayers(image, layer)
}

func newLayer(spec Spec) (v1.Layer, error) {
	archive, err := pack(spec.Files)
	if err != nil {
		return nil, err
	}
	if !spec.Compress {
		return static.NewLayer(archive, types.DockerUncompressedLayer), nil
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(archive)), nil
	}, tarball.WithCompressedCaching, tarball.WithCompressionLevel(gzip.DefaultCompression))
}

type entry struct {
	mode    int64
	content []byte
}

func pack(executables map[string]string) ([]byte, error) {
	// A name that ends in a slash is a folder.
	entries := map[string]entry{
		"tmp/":                              {mode: 0o1777},
		"etc/ssl/certs/ca-certificates.crt": {0o644, publicRoots()},
	}
	for name, source := range executables {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		entries[strings.TrimPrefix(name, "/")] = entry{0o755, content}
	}
	for _, name := range slices.Collect(maps.Keys(entries)) {
		for dir := path.Dir(path.Clean(name)); dir != "."; dir = path.Dir(dir) {
			if _, exists := entries[dir+"/"]; !exists {
				entries[dir+"/"] = entry{mode: 0o755}
			}
		}
	}

	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		e := entries[name]
		if err := w.WriteHeader(&tar.Header{Name: name, Mode: e.mode, Size: int64(len(e.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return archive.Bytes(), nil
}

// publicRoots returns Mozilla's roots in PEM, without those that are trusted
// only under a constraint, which PEM cannot express.
func publicRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// busyboxImage holds every Pod's sandbox open, and gives tests a shell.
const busyboxImage = "localhost/busybox:1"

func writeBusyboxImage(archive, busybox string) error {
	layer, err := busyboxLayer(busybox)
	if err != nil {
		return fmt.Errorf("packing busybox: %w", err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: runtime.GOARCH,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Env: []string{"PATH=/bin"}, Cmd: []string{"sleep", "2147483647"}},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.DockerUncompressedLayer)); err != nil {
		return err
	}
	return tarball.WriteToFile(archive, name.MustParseReference(busyboxImage), image)
}

func busyboxLayer(busybox string) ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	applets, err := exec.CommandContext(context.Background(), busybox, "--list").Output()
	if err != nil {
		return nil, err
	}
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	errs := []error{
		files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}),
		files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "bin/", Mode: 0o755}),
		files.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}),
	}
	_, err = files.Write(program)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			errs = append(errs, files.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox"}))
		}
	}
	err = errors.Join(append(errs, err, files.Close())...)
	return layer.Bytes(), err
}

package main

import (
	"archive/tar"
	"crypto/x509"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func imageOf(t *testing.T, arch string) v1.Image {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "cistern")
	if err := os.WriteFile(binary, []byte("code for "+arch), 0o600); err != nil {
		t.Fatal(err)
	}
	return must(assemble(binary, "v1.2.3", arch, true))
}

func filesOf(image v1.Image) map[string]string {
	files := map[string]string{}
	archive := tar.NewReader(mutate.Extract(image))
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		if header.Typeflag == tar.TypeReg {
			files["/"+header.Name] = string(must(io.ReadAll(archive)))
		}
	}
	return files
}

func TestEachPlatformPullsItsOwnMinimalNonRootImage(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	tag := must(name.NewTag(server.Listener.Addr().String() + "/cistern:v1.2.3"))
	if err := push(t.Context(), tag, []v1.Image{imageOf(t, "amd64"), imageOf(t, "arm64")}); err != nil {
		t.Fatal(err)
	}

	for _, arch := range []string{"amd64", "arm64"} {
		image := must(remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch})))
		if err := validate.Image(image); err != nil {
			t.Errorf("%s: %v", arch, err)
		}
		config, files := must(image.ConfigFile()).Config, filesOf(image)
		if config.User != "65532:65532" {
			t.Errorf("%s runs as %q", arch, config.User)
		}
		if got := files[config.Entrypoint[0]]; got != "code for "+arch {
			t.Errorf("%s runs %q", arch, got)
		}
		if !x509.NewCertPool().AppendCertsFromPEM([]byte(files["/etc/ssl/certs/ca-certificates.crt"])) || len(files) != 2 {
			t.Errorf("%s has %d files, want the program and CA roots alone", arch, len(files))
		}
		if must(image.Digest()) != must(imageOf(t, arch).Digest()) {
			t.Errorf("%s: the same program gave two different images", arch)
		}
	}
}

func TestAnIncompleteNameIsRefusedBeforeBuilding(t *testing.T) {
	for _, target := range []string{"cistern", "cistern:v1", "localhost:1/cistern"} {
		err := run(t.Context(), "v1", []string{"no-such-architecture"}, target)
		if err == nil || !strings.Contains(err.Error(), "REGISTRY/REPOSITORY:TAG") {
			t.Errorf("pushing to %q: %v, want the form to be named", target, err)
		}
	}
}

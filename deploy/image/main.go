// Command image builds Cistern's container image without a Docker daemon. Run it
// from the top of the checkout, as "make image" does.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/cistern-storage/cistern/internal/ociimage"
)

const (
	outputDir  = "dist"
	entrypoint = "/bin/cistern"
)

func main() {
	version := flag.String("version", "", "the version that the program reports, and the archives' tag")
	architectures := flag.String("arch", "amd64,arm64", "comma-separated architectures")
	target := flag.String("push", "", "push to this REGISTRY/REPOSITORY:TAG instead of writing archives")
	flag.Parse()
	if err := run(context.Background(), *version, strings.Split(*architectures, ","), *target); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, version string, architectures []string, target string) error {
	pushing := target != ""
	if !pushing {
		target = "localhost/cistern:" + cmp.Or(version, "dev")
	}
	// Strict, so that a short name never means Docker Hub or the tag "latest".
	tag, err := name.NewTag(target, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("%q is not of the form REGISTRY/REPOSITORY:TAG: %w", target, err)
	}
	var images []v1.Image
	for _, arch := range architectures {
		binary, err := compile(ctx, version, arch)
		if err != nil {
			return err
		}
		image, err := assemble(binary, version, arch, pushing)
		if err != nil {
			return err
		}
		images = append(images, image)
	}
	if pushing {
		return push(ctx, tag, images)
	}
	for i, image := range images {
		archive := filepath.Join(outputDir, "cistern-image-"+architectures[i]+".tar")
		if err := tarball.WriteToFile(archive, tag, image); err != nil {
			return fmt.Errorf("write %s: %w", archive, err)
		}
		fmt.Println("Wrote", tag, "to", archive)
	}
	return nil
}

func compile(ctx context.Context, version, arch string) (string, error) {
	binary := filepath.Join(outputDir, "cistern-linux-"+arch)
	cmd := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w -X main.version="+version, "-o", binary, "./cmd/cistern")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("compile for linux/%s: %w", arch, err)
	}
	return binary, nil
}

func assemble(binary, version, arch string, compress bool) (v1.Image, error) {
	return ociimage.Build(ociimage.Spec{
		Architecture: arch,
		Files:        map[string]string{entrypoint: binary},
		Entrypoint:   entrypoint,
		Compress:     compress,
		Labels: map[string]string{
			"org.opencontainers.image.title":    "Cistern",
			"org.opencontainers.image.version":  version,
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	})
}

// push publishes the images under one tag, with the credentials of "docker login".
func push(ctx context.Context, tag name.Tag, images []v1.Image) error {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return fmt.Errorf("read an image's platform: %w", err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return fmt.Errorf("push %s: %w", tag, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return fmt.Errorf("compute the digest of %s: %w", tag, err)
	}
	fmt.Printf("Pushed %s@%s\n", tag, digest)
	return nil
}

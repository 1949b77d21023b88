package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

const (
	imageSize = 64 << 20
	blockSize = 4 << 10
	changes   = 16
)

func showBackup(ctx context.Context, binary string, app *stack.App) error {
	dir, err := os.MkdirTemp("", "cistern-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	env := program.Environ("CISTERN_PASSPHRASE=" + rand.Text())
	for name, value := range app.Secret.Data {
		env = append(env, name+"="+string(value))
	}
	volume := func(commands ...string) error {
		for _, command := range commands {
			fmt.Println("$ cistern volume", command)
			cmd := exec.CommandContext(ctx, binary, strings.Fields("volume "+command)...)
			cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, env, os.Stdout, os.Stderr
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("cistern volume %s: %w", command, err)
			}
		}
		return nil
	}

	heading(fmt.Sprintf("Backing up a %d MiB disk image, half of it random data, into that bucket", imageSize>>20))
	image, path := make([]byte, imageSize), filepath.Join(dir, "disk.img")
	rand.Read(image[:imageSize/2])
	if err := os.WriteFile(path, image, 0o600); err != nil {
		return err
	}
	if err := volume("init", "backup disk.img disk/monday"); err != nil {
		return err
	}

	heading(fmt.Sprintf("Changing %d scattered blocks of %d KiB, backing up again, and restoring", changes, blockSize>>10))
	for offset := 0; offset < imageSize; offset += imageSize / changes {
		rand.Read(image[offset : offset+blockSize])
	}
	if err := os.WriteFile(path, image, 0o600); err != nil {
		return err
	}
	if err := volume("backup disk.img disk/tuesday", "list", "restore disk/tuesday restored.img"); err != nil {
		return err
	}
	restored, err := os.ReadFile(filepath.Join(dir, "restored.img"))
	if err != nil {
		return err
	}
	if !bytes.Equal(restored, image) {
		return errors.New("the restored image differs from the one that was backed up")
	}
	fmt.Println("restored.img equals disk.img, byte for byte")
	return nil
}

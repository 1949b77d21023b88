//go:build system

package blockstore

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

// attach returns a loop device over a file.
func attach(t *testing.T, file string) string {
	t.Helper()
	out, err := program.Output(exec.CommandContext(t.Context(), "losetup", "--find", "--show", file))
	if err != nil {
		t.Fatal(err)
	}
	device := strings.TrimSpace(out)
	t.Cleanup(func() {
		if _, err := program.Output(exec.Command("losetup", "--detach", device)); err != nil { //nolint:noctx // the test's context has ended
			t.Error(err)
		}
	})
	return device
}

func TestLoopDevices(t *testing.T) {
	// It has a short hole, a long one, and one at an end that is not a multiple of the block size.
	const size = 8<<20 + 512
	data := noise(1, size)
	clear(data[block : 3*block])
	clear(data[1<<20 : 4<<20])
	clear(data[6<<20:])
	r, ctx := newRig(t), t.Context()
	backing := writeImage(t, data)
	device := attach(t, backing)
	first, err := r.Backup(ctx, openSource(t, device), BackupOptions{Volume: vol, Name: "first"})
	r.must(err)
	restore := func(t *testing.T, b Backup, target string) error {
		_, err := r.Restore(t.Context(), b.Ref, target, RestoreOptions{Overwrite: true})
		return err
	}

	t.Run("holes become zero and a larger device keeps its tail", func(t *testing.T) {
		old := noise(2, 9<<20)
		file := writeImage(t, old)
		target := attach(t, file)
		if err := restore(t, first, target); err != nil {
			t.Fatal(err)
		}
		wantContent(t, target, patched(old, 0, data))
		wantContent(t, file, patched(old, 0, data))
	})

	t.Run("too small a device is not written", func(t *testing.T) {
		old := noise(3, size-512)
		target := attach(t, writeImage(t, old))
		wantError(t, restore(t, first, target), ErrTargetTooSmall, "8389120")
		wantContent(t, target, old)
	})

	t.Run("a device in use is refused", func(t *testing.T) {
		holder, err := os.OpenFile(device, os.O_RDONLY|os.O_EXCL, 0) // as a mount holds it
		if err != nil {
			t.Fatal(err)
		}
		defer holder.Close()
		wantError(t, restore(t, first, device), syscall.EBUSY, device)
	})

	t.Run("a write that the device loses fails the restore", func(t *testing.T) {
		// Its file is on a filesystem that is far too small.
		dir := t.TempDir()
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
		if err := errors.Join(os.WriteFile(dir+"/thin", nil, 0o600), os.Truncate(dir+"/thin", size)); err != nil {
			t.Fatal(err)
		}
		wantError(t, restore(t, first, attach(t, dir+"/thin")), nil, "/dev/loop")
	})

	t.Run("a change beneath the device's cache is seen", func(t *testing.T) {
		changed := patched(data, 0, bytes.Repeat([]byte{7}, block))
		r.must(os.WriteFile(backing, changed, 0o600))
		second, err := r.Backup(ctx, openSource(t, device), BackupOptions{Volume: vol, Name: "second"})
		r.must(err)
		r.must(compare(ctx, r.Repository, second.Ref, changed))
	})
}

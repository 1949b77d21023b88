//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type fileID struct{ device, inode uint64 }

type loopDevice struct {
	path   string
	number uint64
	// backing is the file behind the device; if that is itself a device,
	// backingDevice is its number.
	backing       fileID
	backingDevice uint64
}

// releaseLoopDevices detaches the node's loop devices and no others. They are
// host-wide, so they outlive the node's namespaces.
func releaseLoopDevices(dir string) error {
	images, err := diskImages(dir)
	if err != nil {
		return fmt.Errorf("listing the node's disk images: %w", err)
	}
	return retry(context.Background(), time.Minute, func() error {
		all, err := loopDevices()
		if err != nil {
			return fmt.Errorf("listing loop devices: %w", err)
		}
		owned := stackedOn(images, all)
		if len(owned) == 0 {
			return nil
		}
		// Top first: a device that is in use would go later, on its own, and
		// its number could be someone else's by the time its turn came.
		for _, device := range slices.Backward(owned) {
			if err := device.detach(); err != nil {
				return fmt.Errorf("detaching %s: %w", device.path, err)
			}
		}
		return fmt.Errorf("%s is still in use", owned[0].path)
	})
}

// diskImages finds the files that may back a loop device: a driver keeps them
// under the node's /var/lib, with names that end in .img.
func diskImages(dir string) ([]fileID, error) {
	var images []fileID
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || filepath.Ext(path) != ".img" {
			return err
		}
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return err
		}
		images = append(images, fileID{stat.Dev, stat.Ino})
		return nil
	})
	return images, err
}

// stackedOn returns, bottom first, the devices that rest on the images:
// directly, through a filesystem on such a device, or on the device itself, as
// the one that kubelet adds to each raw block volume does.
func stackedOn(images []fileID, all []loopDevice) []loopDevice {
	var owned []loopDevice
	for _, device := range all {
		if slices.Contains(images, device.backing) {
			owned = append(owned, device)
		}
	}
	for i := 0; i < len(owned); i++ {
		for _, device := range all {
			if below := owned[i].number; device.backing.device == below || device.backingDevice == below {
				owned = append(owned, device)
			}
		}
	}
	return owned
}

func loopDevices() ([]loopDevice, error) {
	attached, err := filepath.Glob("/sys/block/loop*/loop")
	if err != nil {
		return nil, err
	}
	var devices []loopDevice
	for _, entry := range attached {
		err := withLoopDevice("/dev/"+filepath.Base(filepath.Dir(entry)), func(_ int, device loopDevice) error {
			devices = append(devices, device)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return devices, nil
}

func (d loopDevice) detach() error {
	return withLoopDevice(d.path, func(fd int, now loopDevice) error {
		if now != d {
			return nil
		}
		return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0)
	})
}

// withLoopDevice calls use unless the device has been detached meanwhile.
func withLoopDevice(path string, use func(fd int, device loopDevice) error) (err error) {
	defer func() {
		if errors.Is(err, syscall.ENXIO) {
			err = nil
		}
	}()
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	fd := int(file.Fd())
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	info, err := unix.IoctlLoopGetStatus64(fd)
	if err != nil {
		return err
	}
	return use(fd, loopDevice{path: path, number: stat.Rdev, backing: fileID{info.Device, info.Inode}, backingDevice: info.Rdevice})
}

//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/cistern-storage/cistern/e2e/csidriver/control"
)

// Sizes are rounded up to this, as real drivers round theirs.
const allocationUnit = 1 << 20

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func (d *driver) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	owner := d.tenant(request.GetParameters()[control.TenantParameter])
	if err := owner.pass(ctx, control.Provision); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	id, size := request.GetName(), roundUp(request.GetCapacityRange().GetRequiredBytes(), allocationUnit)
	if d.volumes[id] == nil {
		if err := d.fill(id, size, request.GetVolumeContentSource().GetSnapshot().GetSnapshotId()); err != nil {
			return nil, err
		}
		d.volumes[id] = &volume{tenant: owner, size: size, targets: map[string]bool{}}
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           id,
		CapacityBytes:      size,
		VolumeContext:      request.GetParameters(),
		ContentSource:      request.GetVolumeContentSource(),
		AccessibleTopology: []*csi.Topology{d.topology()},
	}}, nil
}

func (d *driver) fill(id string, size int64, snapshotID string) error {
	switch source := d.snapshots[snapshotID]; {
	case snapshotID == "":
		return d.createUnclean(id, size)
	case source == nil:
		return status.Errorf(codes.NotFound, "snapshot %s does not exist", snapshotID)
	case source.GetSizeBytes() > size:
		return status.Errorf(codes.OutOfRange, "snapshot %s does not fit in %d bytes", snapshotID, size)
	}
	_, err := d.pool.copyImage(d.pool.snapshotPath(snapshotID), d.pool.volumePath(id), size)
	return err
}

// createUnclean makes a volume that, like a recycled disk, has old data in its
// middle. A restore that takes a new volume for zeroes is caught by it.
func (d *driver) createUnclean(id string, size int64) error {
	file, err := os.Create(d.pool.volumePath(id))
	if err != nil {
		return err
	}
	_, err = file.WriteAt(bytes.Repeat([]byte("stale..."), blockSize/8), size/2)
	return errors.Join(err, file.Truncate(size), file.Close())
}

func (d *driver) DeleteVolume(_ context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	id := request.GetVolumeId()
	if v := d.volumes[id]; v != nil {
		if len(v.targets) > 0 {
			return nil, status.Errorf(codes.FailedPrecondition, "volume %s is in use", id)
		}
		if err := os.Remove(d.pool.volumePath(id)); err != nil {
			return nil, err
		}
		delete(d.volumes, id)
	}
	return &csi.DeleteVolumeResponse{}, nil
}

func (d *driver) grow(id string, size int64) error {
	v, err := find(d, d.volumes, id)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	v.size = max(v.size, roundUp(size, allocationUnit))
	if err := os.Truncate(d.pool.volumePath(id), v.size); err != nil || v.device == nil {
		return err
	}
	return unix.IoctlSetInt(int(v.device.Fd()), unix.LOOP_SET_CAPACITY, 0)
}

func (d *driver) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	v, err := find(d, d.volumes, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	// Real drivers need their attributes too, so a PV that lost them must fail.
	if request.GetVolumeContext()[control.TenantParameter] != v.tenant.name {
		return nil, status.Error(codes.InvalidArgument, "the PersistentVolume has lost its volumeAttributes")
	}
	if err := v.tenant.pass(ctx, control.Publish); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if v.device == nil {
		if v.device, err = attachLoop(d.pool.volumePath(request.GetVolumeId())); err != nil {
			return nil, err
		}
	}
	if target := request.GetTargetPath(); !v.targets[target] {
		if err := mountVolume(ctx, v.device, request); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", target, err)
		}
		v.targets[target] = true
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

func mountVolume(ctx context.Context, device *os.File, request *csi.NodePublishVolumeRequest) error {
	target := request.GetTargetPath()
	if request.GetVolumeCapability().GetBlock() != nil {
		if err := os.WriteFile(target, nil, 0o600); err != nil {
			return err
		}
		return unix.Mount(device.Name(), target, "", unix.MS_BIND, "")
	}
	kind := request.GetVolumeCapability().GetMount().GetFsType()
	if kind != "ext4" {
		return status.Errorf(codes.InvalidArgument, "filesystem %q is not ext4", kind)
	}
	head := make([]byte, blockSize)
	if _, err := device.ReadAt(head, 0); err != nil {
		return err
	}
	if bytes.Equal(head, make([]byte, blockSize)) {
		// Tables are written now, so that the kernel changes nothing behind a test's back.
		if err := formatExt4(ctx, device, "-E", "lazy_itable_init=0,lazy_journal_init=0"); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(target, 0o750); err != nil {
		return err
	}
	return unix.Mount(device.Name(), target, kind, unix.MS_NOATIME, "discard")
}

func (d *driver) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	v, err := find(d, d.volumes, request.GetVolumeId())
	if err != nil {
		// A volume cannot be deleted while it is published.
		return &csi.NodeUnpublishVolumeResponse{}, os.RemoveAll(request.GetTargetPath())
	}
	if err := v.tenant.pass(ctx, control.Unpublish); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	target := request.GetTargetPath()
	if v.targets[target] {
		if err := unix.Unmount(target, 0); err != nil {
			return nil, fmt.Errorf("unmounting %s: %w", target, err)
		}
		delete(v.targets, target)
	}
	if len(v.targets) == 0 && v.device != nil {
		err = v.device.Close()
		v.device = nil
	}
	return &csi.NodeUnpublishVolumeResponse{}, errors.Join(err, os.RemoveAll(target))
}

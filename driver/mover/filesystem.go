package mover

import (
	"errors"
	"fmt"
	"io"
)

// detectFilesystem reads the type of a filesystem whose PersistentVolume left it
// to the driver's default. It returns "" for one that it does not know.
func detectFilesystem(device io.ReaderAt) (string, error) {
	for _, signature := range []struct {
		filesystem string
		offset     int64
		magic      string
	}{
		{"xfs", 0, "XFSB"},
		{"btrfs", 0x10040, "_BHRfS_M"},
		// The shortest signature goes last. The ext4 driver mounts ext2 and ext3 too.
		{"ext4", 0x438, "\x53\xef"},
	} {
		found := make([]byte, len(signature.magic))
		if _, err := device.ReadAt(found, signature.offset); err != nil && !errors.Is(err, io.EOF) {
			return "", fmt.Errorf("reading the volume's superblock: %w", err)
		}
		if string(found) == signature.magic {
			return signature.filesystem, nil
		}
	}
	return "", nil
}

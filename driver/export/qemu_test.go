//go:build system

package export

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/cistern-storage/cistern/internal/testbed/miniotest"
)

func TestQEMUReadsAnExportAsTheVolume(t *testing.T) {
	const gib = 1 << 30
	server := miniotest.New(t, miniotest.Options{})
	for name, tc := range map[string]struct {
		volume    *volume
		plan      partPlan
		maxStored int64
	}{
		"empty":                 {newVolume(0), s3PartPlan, mib},
		"only a hole":           {newVolume(100 * mib), s3PartPlan, mib},
		"not whole sectors":     {newVolume(3*clusterSize+7, 2*clusterSize, clusterSize+7), s3PartPlan, mib},
		"several L2 tables":     {newVolume(2*gib, 0, 1, 511*mib, 2*mib, 2*gib-20*mib, 20*mib), s3PartPlan, 23 * mib},
		"parts too big to hold": {newVolume(600*mib+1, 9, 6*mib, 510*mib, 4*mib, 600*mib, 1), tinyPlan, 11 * mib},
	} {
		t.Run(name, func(t *testing.T) {
			b, dir := newBucket(t, server, minio.MakeBucketOptions{}), t.TempDir()
			result, err := write(t.Context(), tc.volume, b.Destination, Options{Format: QCOW2}, tc.plan)
			must(t, err)
			image := b.get(b.Key)
			if result.BytesStored != int64(len(image)) || result.BytesStored > tc.maxStored {
				t.Errorf("stored %d bytes and reported %d, want at most %d", len(image), result.BytesStored, tc.maxStored)
			}
			must(t, os.WriteFile(filepath.Join(dir, "disk"), image, 0o600))
			must(t, os.WriteFile(filepath.Join(dir, "disk.sha256"), b.get("out/disk.sha256"), 0o600))
			saveSparse(t, tc.volume, filepath.Join(dir, "source"))

			commands := []string{"qemu-img check -f qcow2 disk", "qemu-img compare -f qcow2 -F raw disk source"}
			// sha256sum is slow, and the small cases show the checksum.
			if tc.volume.size <= 100*mib {
				commands = append(commands, "qemu-img convert -f qcow2 -O raw disk disk.raw", "sha256sum --check disk.sha256")
			}
			for _, line := range commands {
				words := strings.Fields(line)
				cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
				cmd.Dir = dir
				if out, err := cmd.CombinedOutput(); err != nil {
					t.Fatalf("%s: %v\n%s", line, err, out)
				}
			}
		})
	}
}

func saveSparse(t *testing.T, v *volume, path string) {
	t.Helper()
	file, err := os.Create(path)
	must(t, err)
	must(t, file.Truncate(v.size))
	for offset, data := range v.extents {
		_, err := file.WriteAt(data, offset)
		must(t, err)
	}
	must(t, file.Close())
}

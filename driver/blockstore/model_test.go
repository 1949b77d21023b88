package blockstore

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	debug.SetGCPercent(1000) // thousands of small backups would otherwise spend most of their time collecting
	os.Exit(m.Run())
}

// model is a volume as plain bytes, and the ranges written since its last backup.
type model struct {
	*rig
	data    []byte
	written []Range
	count   int
}

func (m *model) drawRange(t *rapid.T) (offset, length int) {
	offset = rapid.IntRange(0, len(m.data)/block).Draw(t, "block")*block + rapid.SampledFrom([]int{0, 0, 1, 4095}).Draw(t, "skew")
	offset = min(offset, len(m.data))
	length = min(rapid.SampledFrom([]int{1, block, 3*block + 7, frame, 3 * frame}).Draw(t, "length"), len(m.data)-offset)
	m.written = append(m.written, Range{int64(offset), int64(length)})
	return offset, length
}

func (m *model) write(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "writes") {
		offset, length := m.drawRange(t)
		switch seed := rapid.Byte().Draw(t, "seed"); seed % 3 {
		case 0:
			clear(m.data[offset:][:length])
		case 1:
			copy(m.data[offset:], noise(seed, length))
		default:
			copy(m.data[offset:], bytes.Repeat([]byte{seed}, length))
		}
	}
}

// resize tracks what a shrink drops, as it may be grown back before the next backup, but not what growth adds.
func (m *model) resize(t *rapid.T) {
	size := rapid.SampledFrom([]int{0, 1, block, 10*block + 5, frame, 2*frame - 1, 5 * frame, 6*frame + 100}).Draw(t, "size")
	switch {
	case size < len(m.data):
		m.written = append(m.written, Range{int64(size), int64(len(m.data) - size)})
		m.data = m.data[:size:size]
	case rapid.Bool().Draw(t, "zeroes"):
		m.data = append(m.data, make([]byte, size-len(m.data))...)
	default:
		m.data = append(m.data, noise(9, size-len(m.data))...)
	}
}

func (m *model) backUp(t *rapid.T) {
	m.count++
	source := &disk{data: m.data, sparse: rapid.Bool().Draw(t, "sparse")}
	opts := BackupOptions{Volume: vol, Name: fmt.Sprint("b", m.count), ScanEvery: 7}
	switch rapid.SampledFrom([]string{"delta", "delta", "delta", "scan", "allocated", "older parent", "full"}).Draw(t, "kind") {
	case "delta":
		var within []Range
		for _, r := range m.written {
			if r.Offset < source.Size() {
				within = append(within, Range{r.Offset, min(r.Length, source.Size()-r.Offset)})
			}
		}
		opts.Changed = ranges(within...)
	case "allocated":
		opts.Allocated = allocated(m.data)
	case "older parent":
		opts.Parent = m.drawBackup(t)
	case "full":
		opts.Full = true
	}
	if rapid.Bool().Draw(t, "checkpoints") {
		opts.Snapshot = opts.Name
	}
	b, err := m.backup(t.Context(), source, opts)
	m.must(err)
	if strings.Contains(b.Fallback, "wrong") || strings.Contains(b.Fallback, "damaged") {
		t.Fatalf("true tracking and an intact parent gave the fallback %q", b.Fallback)
	}
	m.want[b.Name], m.written = bytes.Clone(m.data), nil
	m.must(compare(t.Context(), m.Repository, b.Ref, m.data))
}

func allocated(data []byte) Ranges {
	var list []Range
	source := disk{data: data, sparse: true}
	for blocks, _ := source.NextData(0); blocks.Len() > 0; blocks, _ = source.NextData(blocks.End) {
		offset, length := blocks.Bytes(source.Size())
		list = append(list, Range{offset, length})
	}
	return ranges(list...)
}

// drawBackup returns the name of a backup, or nothing if there is none.
func (m *model) drawBackup(t *rapid.T) string {
	if len(m.want) == 0 {
		return ""
	}
	return rapid.SampledFrom(slices.Sorted(maps.Keys(m.want))).Draw(t, "backup")
}

func TestEverySurvivingBackupRestoresExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{rig: newRig(t), data: noise(0, 4*frame)}
		m.tuning.maxRanges = rapid.SampledFrom([]int{2, 64}).Draw(t, "maxRanges")
		t.Repeat(map[string]func(*rapid.T){
			"write":             m.write,
			"resize":            m.resize,
			"back up":           m.backUp,
			"write and back up": func(t *rapid.T) { m.write(t); m.backUp(t) },
			"delete": func(t *rapid.T) {
				if name := m.drawBackup(t); name != "" {
					m.remove(name)
				}
			},
			"prune": func(*rapid.T) { m.checkReclaimed() },
		})
		m.checkReclaimed()
		m.check()
		result, err := m.Verify(t.Context(), VerifyOptions{})
		if m.must(err); result.Backups != len(m.want) {
			t.Fatalf("verified %d backups of %d", result.Backups, len(m.want))
		}
		for name := range m.want {
			m.remove(name)
		}
		m.prune()
		if left := m.bucket.keys("volumes/"); len(left) > 0 {
			t.Fatalf("with no backups, the bucket still holds %q", left)
		}
	})
}

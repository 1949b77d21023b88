package blockstore

import (
	"bytes"
	"errors"
	"path"
	"strings"
	"testing"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/seal"
)

// populated returns a rig with every kind of object.
func populated(f *testing.F) *rig {
	r := newRig(f)
	data := append(noise(1, 3*block), bytes.Repeat([]byte("text"), block)...)
	r.save("deleted", data, BackupOptions{})
	b := r.save("b", patched(data, block, make([]byte, block)), BackupOptions{Labels: map[string]string{"a": "b"}})
	r.remove("deleted")
	_, err := r.CommitGroup(f.Context(), "g", []Ref{b.Ref}, nil)
	r.must(err)
	r.tuning.Heartbeat = 0
	r.kill(BackupOptions{Name: "next", Snapshot: "snap"}, noise(2, block), "/manifests/")
	r.tuning = tiny
	return r
}

// Whatever is done to the stored bytes, a backup reads right or reports damage.
func FuzzStoredBytes(f *testing.F) {
	start := populated(f)
	keys := start.bucket.keys("s/")
	for i := range keys {
		f.Add(uint8(i), uint16(40), []byte{1}, false)
		f.Add(uint8(i), uint16(40), []byte{}, true)
	}
	f.Fuzz(func(t *testing.T, which uint8, offset uint16, with []byte, truncate bool) {
		r := start.clone(t)
		r.alter(keys[int(which)%len(keys)], func(data []byte) []byte {
			at := int(offset) % len(data)
			if truncate {
				return append(data[:at], with...)
			}
			return patched(data, at, with)
		})
		readErr := compare(t.Context(), r.Repository, ref("b"), r.want["b"])
		_, verifyErr := r.Verify(t.Context(), VerifyOptions{Ref: ref("b")})
		_, pruneErr := r.Prune(t.Context(), atOnce)
		for _, err := range []error{readErr, verifyErr, pruneErr} {
			if err != nil && !errors.Is(err, ErrDamaged) {
				t.Fatal(err)
			}
		}
		if afterErr := compare(t.Context(), r.Repository, ref("b"), r.want["b"]); (readErr == nil) != (verifyErr == nil) || (readErr == nil) != (afterErr == nil) {
			t.Fatalf("reading gave %v, verifying %v, and reading after a prune %v", readErr, verifyErr, afterErr)
		}
	})
}

// Records that carry a true seal reach the decoders behind it. Nothing may panic, and a new full backup must work.
func FuzzSealedRecords(f *testing.F) {
	start := populated(f)
	keyFor := func(path string) seal.Key {
		if strings.HasPrefix(path, "groups/") {
			return start.ring.Key.Derive("groups")
		}
		return start.volume(vol).Key
	}
	var paths []string
	for _, kind := range []string{"manifests/", "tombstones/", "intents/", "groups/"} {
		for _, path := range start.bucket.keys(kind) {
			plain, err := keyFor(path).Open(path, bytes.Clone(start.bucket.objects[path].data))
			start.must(err)
			f.Add(uint8(len(paths)), plain)
			f.Add(uint8(len(paths)), bytes.ReplaceAll(plain, []byte(`":`), []byte(`":-`)))
			paths = append(paths, path)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, plain []byte) {
		r, ctx, path := start.clone(t), t.Context(), paths[int(which)%len(paths)]
		r.alter(path, func([]byte) []byte { return keyFor(path).Seal(path, plain) })
		if image, err := r.OpenImage(ctx, ref("b")); err == nil {
			_, _ = image.ReadAt(make([]byte, frame), 0)
			r.must(image.Close())
		}
		_, _ = r.Verify(ctx, VerifyOptions{})
		_, _ = r.backup(ctx, &disk{data: noise(2, block)}, BackupOptions{Volume: vol, Name: "next", Snapshot: "snap"})
		_, _ = r.Prune(ctx, atOnce)
		r.must(compare(ctx, r.Repository, r.save("fresh", noise(3, block), BackupOptions{Full: true}).Ref, noise(3, block)))
	})
}

func TestASealedRecordBeyondTheLimitsIsDamage(t *testing.T) {
	for name, plain := range map[string]string{
		"millions of segments": `{"runs":[[` + strings.Repeat("{},", 2<<20) + `{}]]}`,
		"empty segments":       `{"runs":[[{}]]}`,
		"many runs":            `{"runs":[` + strings.Repeat("[],", 32) + `[]]}`,
		"a long label":         `{"labels":{"a":"` + strings.Repeat("x", 1<<20) + `"}}`,
		"a long name":          `{"name":"` + strings.Repeat("x", 254) + `"}`,
		"a negative size":      `{"size":-1}`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			path := "volumes/vol/manifests/" + r.save("b", nil, BackupOptions{}).ID
			r.alter(path, func([]byte) []byte { return r.volume(vol).Key.Seal(path, []byte(plain)) })
			_, err := r.List(t.Context(), vol)
			wantError(t, err, ErrDamaged, "limit")
		})
	}
}

func TestALargeManifestIsRead(t *testing.T) {
	r := newRig(t)
	// JSON takes six bytes for each of these.
	r.save("b", noise(1, block), BackupOptions{Labels: map[string]string{"a": strings.Repeat("<", 60000)}})
	r.check()
}

func FuzzParseRef(f *testing.F) {
	for _, seed := range []string{"vol/b", "vol", "../b", "vol/../b", "vol/.", "/", "a:b@c+d/2026-01-01T00:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ParseRef(text)
		if err != nil {
			wantError(t, err, ErrBadName, "")
		} else if parsed.String() != text || strings.Count(text, "/") != 1 || path.Clean(text) != text || text[0] == '.' {
			t.Fatalf("%q was read as %+v", text, parsed)
		}
	})
}

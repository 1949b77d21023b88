package blockstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"maps"
	"os"
	"testing"
	"testing/fstest"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/keyring"
)

// testdata/format1 must never change. It has raw and compressed frames, a pack of two pages, merged runs
// of several segments, a shrink, an empty backup, a pruned and a deleted one, a group and an interrupted attempt.
const (
	goldenDir        = "testdata/format1"
	goldenPassphrase = "format one"
)

var goldenBackups = map[string]string{
	"empty":     "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
	"grown":     "9d9640d57889bc202d5dfdc8c784500b0726c9fb86715c7b7dee38828fedf2ca",
	"random":    "76be006adc4199767e05748879bb115af8d0a4a13c3efd4abde02fc44f2a1a54",
	"scattered": "1e1473906adf311b181a2d65f3073942e37bb6f5981cc09913ecab3cf17e94d9",
	"shrunk":    "686d4d52535778b4dd9667cc036f2b848cbc3cb6cbffd0df4bc614e792742f5d",
}

func checksum(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func TestFormat1CanBeRestoredAndContinued(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	r.must(fs.WalkDir(os.DirFS(goldenDir), ".", func(key string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(goldenDir + "/" + key)
			r.bucket.objects[key] = object{data: data, modified: r.bucket.now()}
		}
		return err
	}))
	var err error
	r.ring, err = keyring.Unlock(ctx, r.store, goldenPassphrase)
	r.must(err)
	for name, want := range goldenBackups {
		data, _, err := r.restored(name, RestoreOptions{})
		if r.must(err); checksum(data) != want {
			t.Errorf("%s was restored with the wrong content", name)
		}
		r.want[name] = data
	}
	_, err = r.Verify(ctx, VerifyOptions{})
	r.must(err)
	if groups, err := r.Groups(ctx); err != nil || len(groups) != 1 || groups[0].Labels["app"] != "db" {
		t.Errorf("got the groups %+v and %v", groups, err)
	}
	if b := r.save("new", r.want["grown"], BackupOptions{Parent: "grown"}); b.BytesChanged != 0 || b.Fallback != "" {
		t.Errorf("a backup of the same content gave %+v", b.Stats)
	}
	r.checkReclaimed()
	r.check()
}

func TestTheDocumentedFormatIsEnoughToRestore(t *testing.T) {
	restored := stranger{t, os.DirFS(goldenDir)}.restoreAll(goldenPassphrase, vol)
	got := map[string]string{}
	for name, data := range restored {
		got[name] = checksum(data)
	}
	if !maps.Equal(got, goldenBackups) {
		t.Errorf("got %v", got)
	}
}

func TestWhatIsWrittenTodayFollowsTheDocumentedFormat(t *testing.T) {
	r, _ := aged(t)
	r.must(r.AddPassphrase(t.Context(), "default", passphrase))
	files := fstest.MapFS{}
	for key, o := range r.bucket.objects {
		files[key] = &fstest.MapFile{Data: o.data}
	}
	if !maps.EqualFunc(stranger{t, files}.restoreAll(passphrase, vol), r.want, bytes.Equal) {
		t.Error("the backups have other content")
	}
}

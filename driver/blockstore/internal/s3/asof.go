package s3

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/objects"
)

// currentAt reduces a listing of versions, newest first within a key, to what a listing showed at a time.
func currentAt(at time.Time, versions iter.Seq[minio.ObjectInfo]) iter.Seq[minio.ObjectInfo] {
	return func(yield func(minio.ObjectInfo) bool) {
		var chosen minio.ObjectInfo
		flush := func() bool { return chosen.Key == "" || chosen.IsDeleteMarker || yield(chosen) }
		for version := range versions {
			switch {
			case version.Err != nil:
				yield(version)
				return
			case version.LastModified.After(at):
			case version.Key != chosen.Key:
				if !flush() {
					return
				}
				chosen = version
			case version.LastModified.After(chosen.LastModified):
				chosen = version
			}
		}
		flush()
	}
}

const maxCachedVersions = 4096

// versionCache saves a listing for each read of a pack. The past does not change, so it is never stale.
type versionCache struct {
	sync.Mutex
	ids map[string]string
}

// version returns the version of key to read: the empty one is the latest.
func (s *Store) version(ctx context.Context, key string) (string, error) {
	if s.AsOf.IsZero() {
		return "", nil
	}
	s.versions.Lock()
	id, found := s.versions.ids[key]
	s.versions.Unlock()
	if found {
		return id, nil
	}
	err := s.list(ctx, key, func(info minio.ObjectInfo) {
		if info.Key == s.Prefix+key {
			id, found = info.VersionID, true
		}
	})
	if err != nil {
		return "", err
	}
	if !found {
		return "", fmt.Errorf("reading %s as of %s: %w", key, s.AsOf.Format(time.RFC3339), objects.ErrMissing)
	}
	s.versions.Lock()
	defer s.versions.Unlock()
	if s.versions.ids == nil || len(s.versions.ids) >= maxCachedVersions {
		s.versions.ids = map[string]string{}
	}
	s.versions.ids[key] = id
	return id, nil
}

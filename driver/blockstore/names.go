package blockstore

import (
	"cmp"
	"strings"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/fault"
	"github.com/cistern-storage/cistern/driver/blockstore/internal/folder"
)

// Ref names a backup by Volume and either Name or ID. If it has both, both must match.
//
// The names of volumes, backups, groups and passphrases are 1 to 253 letters, digits and characters
// out of "._:@+-", and begin with a letter or digit. A name is free again after a delete; an ID,
// which is 32 hex digits, is never used twice.
type Ref struct {
	Volume string `json:"volume"`
	Name   string `json:"name"`
	ID     string `json:"id"`
}

// ParseRef reads VOLUME/BACKUP.
func ParseRef(s string) (Ref, error) {
	volume, name, ok := strings.Cut(s, "/")
	if !ok {
		return Ref{}, fault.Errorf(ErrBadName, "%.80q does not name a backup: write VOLUME/BACKUP", s)
	}
	return Ref{Volume: volume, Name: name}, cmp.Or(checkName("volume", volume), checkName("backup", name))
}

// String returns VOLUME/BACKUP, with the ID in place of a missing name.
func (r Ref) String() string { return r.Volume + "/" + cmp.Or(r.Name, r.ID) }

func checkName(of, name string) error {
	if !folder.IsName(name) {
		return fault.Errorf(ErrBadName, "%.80q is not a %s name: use 1 to %d letters, digits and ._:@+- and begin with a letter or digit",
			name, of, folder.MaxNameLength)
	}
	return nil
}

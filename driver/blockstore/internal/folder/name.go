package folder

import "regexp"

// MaxNameLength bounds the names of volumes, backups, groups and key slots.
const MaxNameLength = 253

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:@+-]*$`)

// IsName reports whether text can name a volume, a backup, a group or a key slot.
func IsName(text string) bool { return len(text) <= MaxNameLength && namePattern.MatchString(text) }

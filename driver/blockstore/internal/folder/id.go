package folder

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/cistern-storage/cistern/driver/blockstore/internal/seal"
)

// ID identifies an attempt, and the backup that it becomes, or a group. It is written in hex.
type ID [16]byte

// NewID returns a random ID.
func NewID() (id ID) {
	seal.Random(id[:])
	return id
}

// ParseID accepts only what String returns, so that no two keys name one thing.
func ParseID(text string) (id ID, ok bool) {
	if len(text) != hex.EncodedLen(len(id)) {
		return ID{}, false
	}
	_, err := hex.Decode(id[:], []byte(text))
	return id, err == nil && id.String() == text
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// IsZero reports whether id names nothing.
func (id ID) IsZero() bool { return id == ID{} }

// Compare orders IDs as a listing does.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// MarshalText implements encoding.TextMarshaler.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, ok := ParseID(string(text))
	if !ok {
		return fmt.Errorf("%.40q is not an ID", text)
	}
	*id = parsed
	return nil
}

// ObjectID identifies an object and the attempt that wrote it.
type ObjectID struct{ Owner, Random ID }

// NewObjectID returns an ID that has never been used.
func NewObjectID(owner ID) ObjectID { return ObjectID{owner, NewID()} }

// ParseObjectID accepts only what String returns.
func ParseObjectID(text string) (ObjectID, bool) {
	first, second, _ := strings.Cut(text, "-")
	owner, ownerOK := ParseID(first)
	random, randomOK := ParseID(second)
	return ObjectID{owner, random}, ownerOK && randomOK
}

func (id ObjectID) String() string { return id.Owner.String() + "-" + id.Random.String() }

// MarshalText implements encoding.TextMarshaler.
func (id ObjectID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *ObjectID) UnmarshalText(text []byte) error {
	parsed, ok := ParseObjectID(string(text))
	if !ok {
		return fmt.Errorf("%.80q is not an object ID", text)
	}
	*id = parsed
	return nil
}

// Compare orders IDs as a listing does.
func (id ObjectID) Compare(other ObjectID) int {
	return cmp.Or(id.Owner.Compare(other.Owner), id.Random.Compare(other.Random))
}

package backend

import (
	"crypto/rand"
	"fmt"
)

// RandomKey makes a key for a server that accepts any.
func RandomKey(id string) Key {
	const length = 40 // as long as the secrets of AWS, which some clients insist on
	return Key{ID: id, Secret: (rand.Text() + rand.Text())[:length]}
}

// PolicyNames names the n policies of a user. They follow from its name, so
// that a removal finds those that a crash left unattached.
func PolicyNames(user string, n int) []string {
	names := []string{user}
	for part := 2; part <= n; part++ {
		names = append(names, fmt.Sprintf("%s-part%d", user, part))
	}
	return names
}

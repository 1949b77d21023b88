// Package passphrase says which bytes of a Secret, file or variable are the
// passphrase. A repository made in a cluster must open from a laptop years
// later, so every reader follows this one rule, and it never changes.
package passphrase

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cistern-storage/cistern/internal/text"
)

// Parse drops what editors and shells add unseen: a byte order mark, carriage
// returns before line feeds, and white space at either end.
func Parse(saved []byte) (string, error) {
	decoded, err := io.ReadAll(text.NewReader(bytes.NewReader(saved)))
	if err != nil {
		return "", fmt.Errorf("decoding the passphrase: %w", err)
	}
	passphrase := strings.Trim(strings.ReplaceAll(string(decoded), "\r\n", "\n"), " \t\r\n")
	if passphrase == "" {
		return "", errors.New("the passphrase is empty")
	}
	return passphrase, nil
}

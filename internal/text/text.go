// Package text turns the files that people save into UTF-8.
package text

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader decodes r as its byte order mark says, and drops the mark. Without
// one, the bytes pass unchanged.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

package volume

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/text"
)

// maxChangedRanges bounds the memory of a list, which is read whole so that a
// mistake on its last line still changes nothing.
const maxChangedRanges = 2_000_000

// readChanged reads one "offset length" a line, each within a source of the given size.
func readChanged(r io.Reader, size int64) (blockstore.Ranges, error) {
	var ranges []blockstore.Range
	lines := bufio.NewScanner(text.NewReader(r))
	number := 0
	for lines.Scan() {
		number++
		fields := strings.Fields(lines.Text())
		if len(fields) == 0 {
			continue
		}
		changed, err := parseRange(fields, size)
		if err != nil {
			return nil, fmt.Errorf("line %d is %.60q: %w", number, lines.Text(), err)
		}
		if len(ranges) == maxChangedRanges {
			return nil, fmt.Errorf("it has over %d ranges: merge some, or leave --changed out, which stores the same bytes", maxChangedRanges)
		}
		ranges = append(ranges, changed)
	}
	if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is over 64 KiB long: %w", number+1, errRangeSyntax)
	} else if err != nil {
		return nil, err
	}
	return func(yield func(blockstore.Range, error) bool) {
		for _, changed := range ranges {
			if !yield(changed, nil) {
				return
			}
		}
	}, nil
}

var errRangeSyntax = errors.New(`give an offset and a length in bytes on each line, such as "4096 65536"`)

func parseRange(fields []string, size int64) (blockstore.Range, error) {
	if len(fields) != 2 {
		return blockstore.Range{}, errRangeSyntax
	}
	offset, offsetErr := strconv.ParseInt(fields[0], 10, 64)
	length, lengthErr := strconv.ParseInt(fields[1], 10, 64)
	if offsetErr != nil || lengthErr != nil || offset < 0 || length < 0 {
		return blockstore.Range{}, errRangeSyntax
	}
	if length > size-offset {
		return blockstore.Range{}, fmt.Errorf("it ends past the source's %d bytes, so check that the list is for this volume", size)
	}
	return blockstore.Range{Offset: offset, Length: length}, nil
}

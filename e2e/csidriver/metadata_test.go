//go:build linux

package main

import (
	"slices"
	"testing"
)

func TestRangesCoverWhatDiffers(t *testing.T) {
	for _, test := range []struct {
		name         string
		base, target []uint64
		granularity  int64
		// want has the first block and the number of blocks of each range.
		want []int64
	}{
		{name: "no change", base: []uint64{1, 0, 3}, target: []uint64{1, 0, 3}},
		{name: "allocated blocks without a base", target: []uint64{0, 1, 3, 0, 5}, want: []int64{1, 2, 4, 1}},
		{name: "a discarded block", base: []uint64{1, 3}, target: []uint64{1, 0}, want: []int64{1, 1}},
		{name: "a grown tail", base: []uint64{1}, target: []uint64{1, 0, 3}, want: []int64{2, 1}},
		{name: "coarse ranges end with the volume", target: []uint64{0, 1, 0, 0, 5}, granularity: 2 * blockSize, want: []int64{0, 2, 4, 1}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var got []int64
			for _, r := range differingRanges(test.base, test.target, test.granularity) {
				got = append(got, r.GetByteOffset()/blockSize, r.GetSizeBytes()/blockSize)
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}

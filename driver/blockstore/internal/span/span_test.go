package span

import "testing"

// Each two bytes are a span. A Builder must cover all of them, and nothing else while it has room.
func FuzzBuilder(f *testing.F) {
	f.Add([]byte{9, 2, 0, 3, 2, 4, 11, 0, 11, 1}, uint8(9))
	f.Add([]byte{200, 1, 0, 1, 50, 1, 52, 1, 100, 1, 7, 1}, uint8(2))
	f.Fuzz(func(t *testing.T, pairs []byte, limit uint8) {
		b := Builder{Limit: 2 + int(limit)}
		var added [512]bool
		for i := 0; i+1 < len(pairs); i += 2 {
			sp := Span{int64(pairs[i]), int64(pairs[i]) + int64(pairs[i+1])}
			b.Add(sp)
			for n := sp.Start; n < sp.End; n++ {
				added[n] = true
			}
		}
		set := b.Set()
		for i, sp := range set {
			if sp.Len() <= 0 || (i > 0 && sp.Start <= set[i-1].End) || i >= b.Limit {
				t.Fatalf("%v is not a set of at most %d spans", set, b.Limit)
			}
		}
		for n, want := range added {
			if got := set.Covers(Span{int64(n), int64(n + 1)}); got != want && (want || len(pairs)/2 <= b.Limit) {
				t.Fatalf("%v covers block %d: %v", set, n, got)
			}
		}
	})
}

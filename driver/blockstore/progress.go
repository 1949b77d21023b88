package blockstore

import (
	"sync"
	"time"
)

const progressInterval = 100 * time.Millisecond

// Progress is how far an operation is, in bytes. It is reported at most ten times a second, one call
// at a time, and once at the end. Total changes if a backup falls back to reading more.
type Progress struct{ Done, Total int64 }

// meter throttles reports of progress.
type meter struct {
	report func(Progress) // may be nil

	mu       sync.Mutex
	progress Progress
	reported time.Time
}

func (m *meter) update(change func(*Progress)) {
	if m.report == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.progress)
	m.progress.Done = min(m.progress.Done, m.progress.Total)
	if time.Since(m.reported) >= progressInterval {
		m.reported = time.Now()
		m.report(m.progress)
	}
}

func (m *meter) start(total int64) { m.update(func(p *Progress) { *p = Progress{Total: total} }) }
func (m *meter) add(done int64)    { m.update(func(p *Progress) { p.Done += done }) }

func (m *meter) finish() {
	m.update(func(p *Progress) { p.Done, m.reported = p.Total, time.Time{} })
}

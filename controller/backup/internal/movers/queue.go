package movers

import (
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/cistern-storage/cistern/controller/backup/internal/kube"
)

const (
	// askEvery is how often a queued run asks again if nothing wakes it.
	askEvery = 15 * time.Second
	// forgetAfter drops a run that has stopped asking, and a grant that no Job followed.
	forgetAfter = 3 * askEvery
)

// queue admits movers first come, first served. The Jobs are its record: what it
// keeps in memory only orders the waiting and covers the cache's delay. Each
// method takes the lanes of the running Jobs, by their owners' UIDs.
type queue struct {
	max, lanes int

	mu      sync.Mutex
	waiting []waiter
	granted map[types.UID]grant
}

type waiter struct {
	kube.Owner
	asked, notBefore time.Time
}

type grant struct {
	lane int
	at   time.Time
}

// admit returns the lane for a new Job, or puts its owner in line.
func (q *queue) admit(owner kube.Owner, running map[types.UID]int, now time.Time) (lane int, admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.taken(running, now)
	if lane, ok := taken[owner.UID]; ok {
		return lane, true
	}
	if i := q.index(owner.UID); i >= 0 {
		q.waiting[i].asked = now
	} else {
		q.waiting = append(q.waiting, waiter{Owner: owner, asked: now})
	}
	if !slices.Contains(q.front(len(taken), now), owner) {
		return 0, false
	}
	load := make([]int, q.lanes)
	for _, lane := range taken {
		load[lane%q.lanes]++
	}
	lane = slices.Index(load, slices.Min(load))
	q.drop(owner.UID)
	q.granted[owner.UID] = grant{lane: lane, at: now}
	return lane, true
}

// next returns the owners that would be admitted now.
func (q *queue) next(running map[types.UID]int, now time.Time) []kube.Owner {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.front(len(q.taken(running, now)), now)
}

// leave gives up an owner's place or grant.
func (q *queue) leave(uid types.UID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.drop(uid)
}

// rejoin sends an owner to the back of the line, and lets others pass for a while.
func (q *queue) rejoin(owner kube.Owner, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.drop(owner.UID)
	q.waiting = append(q.waiting, waiter{Owner: owner, asked: now, notBefore: now.Add(askEvery)})
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

func (q *queue) taken(running map[types.UID]int, now time.Time) map[types.UID]int {
	q.waiting = slices.DeleteFunc(q.waiting, func(w waiter) bool { return now.Sub(w.asked) > forgetAfter })
	maps.DeleteFunc(q.granted, func(_ types.UID, g grant) bool { return now.Sub(g.at) > forgetAfter })
	taken := map[types.UID]int{}
	for uid, g := range q.granted {
		taken[uid] = g.lane
	}
	maps.Copy(taken, running)
	return taken
}

func (q *queue) front(taken int, now time.Time) []kube.Owner {
	var front []kube.Owner
	for _, w := range q.waiting {
		if taken+len(front) < q.max && !now.Before(w.notBefore) {
			front = append(front, w.Owner)
		}
	}
	return front
}

func (q *queue) index(uid types.UID) int {
	return slices.IndexFunc(q.waiting, func(w waiter) bool { return w.UID == uid })
}

func (q *queue) drop(uid types.UID) {
	delete(q.granted, uid)
	if i := q.index(uid); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
	}
}

package conformance

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

var faultTests = tests{
	"a crash at any step of making a bucket can be finished or undone": func(r *rig) {
		r.atEachCrash(func() scenario {
			b := claim(parameters{"versioning": "true", "tags": "a=b"})
			return scenario{
				step:     func() error { return r.create(b) },
				finished: func() { equal(r, r.tags(b), parameters{"a": "b"}) },
				cleanUp:  func() { r.deleted(b) },
			}
		})
	},
	"a crash at any step of deleting a bucket can be finished": func(r *rig) {
		r.atEachCrash(func() scenario {
			b := r.provision(parameters{"deleteContents": "true"})
			r.works(r.asRoot(b))
			return scenario{step: func() error { return r.delete(b) }, cleanUp: func() { r.deleted(b) }}
		})
	},
	"a crash at any step of a grant can be finished or undone": func(r *rig) {
		b := r.provision(nil)
		r.atEachCrash(func() scenario {
			a := accessTo(writer.on(b.id))
			return scenario{
				step:     func() error { return r.tryGrant(a) },
				finished: func() { r.works(r.grant(a)); r.hasOneKey(a.user(0)) },
				cleanUp:  func() { r.revoked(a) },
			}
		})
	},
	"a crash at any step of a rotation leaves the key in use working": func(r *rig) {
		b := r.provision(nil)
		r.atEachCrash(func() scenario {
			a := accessTo(writer.on(b.id))
			retired, inUse := r.grant(a), r.grant(a.generations(0, 1))
			return scenario{
				step:     func() error { defer r.works(inUse); return r.tryGrant(a.generations(1, 2)) },
				finished: func() { r.works(r.grant(a.generations(1, 2))); r.lockedOut(retired) },
				cleanUp:  func() { r.revoked(a) },
			}
		})
	},
	"a crash at any step of a revoke can be finished": func(r *rig) {
		b := r.provision(nil)
		r.atEachCrash(func() scenario {
			a := accessTo(writer.on(b.id))
			r.grant(a)
			return scenario{step: func() error { return r.revoke(a) }, cleanUp: func() { r.revoked(a) }}
		})
	},

	"a request whose reply is lost is repeated without harm": func(r *rig) {
		var dropped sync.Map
		r.proxy.inject(func(w http.ResponseWriter, req request, forward func(http.ResponseWriter)) {
			if _, again := dropped.LoadOrStore(req.text, true); again || !req.write {
				forward(w)
				return
			}
			forward(httptest.NewRecorder())
			panic(http.ErrAbortHandler)
		})
		b := claim(nil)
		a := accessTo(writer.on(b.id))
		check(r.T, program.Poll(r.Context(), func(context.Context) error { return cmp.Or(r.create(b), r.tryGrant(a)) }))
		r.hasOneKey(a.user(0))
		r.revoked(a)
		r.deleted(b)
	},

	"a lookup that fails changes nothing": func(r *rig) {
		b := r.provision(parameters{"versioning": "true", "tags": "a=b", "expireAfterDays": "3"})
		a := accessTo(writer.on(b.id))
		keys := r.grant(a).keys
		for _, resync := range []func() error{func() error { return r.repair(b) }, func() error { return r.tryGrant(a) }} {
			for good, failed := int64(0), true; failed; good++ {
				var seen atomic.Int64
				r.proxy.inject(func(w http.ResponseWriter, _ request, forward func(http.ResponseWriter)) {
					if seen.Add(1) <= good {
						forward(w)
					} else {
						answerError(w, http.StatusInternalServerError, "InternalError")
					}
				})
				var err error
				r.writesNothing(func() { err = resync() })
				if failed = seen.Load() > good; failed || good == 0 {
					r.refused(err, codes.Unavailable, "500")
				}
				r.proxy.inject(nil)
				r.restart()
			}
		}
		equal(r, r.grant(a).keys, keys)
	},
}

// scenario is a step that a crash may interrupt, with the checks of its two ways on.
type scenario struct {
	step func() error
	// finished checks a step that was repeated. It is nil if cleaning up is the repeat.
	finished func()
	cleanUp  func()
}

// atEachCrash cuts the driver off just after each write of a step has taken
// effect, and replaces it. It goes on once by repeating the step, and once by
// cleaning up at once.
func (r *rig) atEachCrash(setUp func() scenario) {
	for writes := int64(1); ; writes++ {
		for _, repeat := range []bool{false, true} {
			s := setUp()
			crashed := r.crashAfter(writes, s.step)
			if repeat {
				check(r.T, s.step())
				s.finished()
			}
			s.cleanUp()
			if !crashed {
				if writes == 1 {
					r.Fatal("the step wrote nothing")
				}
				return
			}
			if s.finished == nil {
				break
			}
		}
	}
}

func (r *rig) crashAfter(writes int64, step func() error) (crashed bool) {
	var done atomic.Int64
	r.proxy.inject(func(w http.ResponseWriter, req request, forward func(http.ResponseWriter)) {
		if done.Load() < writes {
			if !req.write || done.Add(1) < writes {
				forward(w)
				return
			}
			forward(httptest.NewRecorder())
		}
		// No client retries this.
		answerError(w, http.StatusTeapot, "Crashed")
	})
	err := step()
	r.proxy.inject(nil)
	r.restart()
	if crashed = done.Load() >= writes; crashed != (err != nil) {
		r.Fatalf("cut off after write %d: %t, but the answer was %v", writes, crashed, err)
	}
	return crashed
}

func (r *rig) deleted(b bucket) {
	r.Helper()
	check(r.T, r.delete(b))
	if r.exists(b.id) || slices.Contains(r.records(), "buckets/"+b.id) {
		r.Errorf("bucket %s or its record is left", b.id)
	}
}

func (r *rig) revoked(a access) {
	r.Helper()
	check(r.T, r.revoke(a))
	r.nothingLeft(a)
}

// hasOneKey matters where a user can have several.
func (r *rig) hasOneKey(user string) {
	r.Helper()
	keys := slices.DeleteFunc(r.leftovers(r.T, user), func(s string) bool { return !strings.HasPrefix(s, "key ") })
	if len(keys) > 1 {
		r.Errorf("user %s has %v", user, keys)
	}
}

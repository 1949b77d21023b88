package cosi

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/e2e/stack"
	"github.com/cistern-storage/cistern/e2e/testdriver"
	"github.com/cistern-storage/cistern/internal/testbed/kubetest"
)

// Each benchmark is one run on a stack of its own: use -benchtime=1x.

const creators = 16

func inParallel(t tenant, n int, do func(ctx context.Context, i int) error) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(creators)
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	t.must(group.Wait())
}

func listFrom(version string) *metav1.ListOptions {
	return &metav1.ListOptions{ResourceVersion: version}
}

// untilReady runs apply, and returns the time from its start until n accesses of the tenant are ready.
func untilReady(t tenant, n int, apply func()) time.Duration {
	watcher, err := client.NewWithWatch(t.Config, client.Options{Scheme: stack.Scheme()})
	t.must(err)
	var list cosiapi.BucketAccessList
	t.must(watcher.List(t.Context(), &list, client.InNamespace(t.ns), client.Limit(1)))
	follow := &client.ListOptions{Namespace: t.ns, Raw: listFrom(list.ResourceVersion)}
	watch, err := watcher.Watch(t.Context(), &list, follow)
	t.must(err)
	done := make(chan time.Time, 1)
	go func() {
		defer close(done)
		ready := sets.New[string]()
		for watch != nil {
			for event := range watch.ResultChan() {
				access, ok := event.Object.(*cosiapi.BucketAccess)
				if !ok {
					return
				}
				if follow.Raw = listFrom(access.ResourceVersion); access.Status.IsReady() && ready.Insert(access.Name).Len() == n {
					done <- time.Now()
					watch.Stop()
					return
				}
			}
			// The API server closes a watch that falls behind.
			watch, _ = watcher.Watch(t.Context(), &list, follow)
		}
	}()
	start := time.Now()
	apply()
	end, ok := <-done
	if !ok {
		t.Fatal("the watch failed")
	}
	return end.Sub(start)
}

func applyPairs(t tenant, prefix string, n int) {
	inParallel(t, n, func(ctx context.Context, i int) error {
		name := prefix + strconv.Itoa(i)
		if err := t.Client.Create(ctx, t.claim(name)); err != nil {
			return err
		}
		return t.Client.Create(ctx, t.access(name, name))
	})
}

func timePairs(t tenant, prefix string, n int) time.Duration {
	return untilReady(t, n, func() { applyPairs(t, prefix, n) })
}

func benchTenant(b *testing.B, s *stack.Stack, driver string) tenant {
	t := newTenant(b, s, driver)
	t.create(t.bucketClass(del, nil), t.accessClass(nil))
	timePairs(t, "warm", 1)
	b.ReportMetric(0, "ns/op")
	return t
}

// mebibytes reads a field, such as VmHWM, of a process's memory use.
func mebibytes(t tenant, component *stack.Component, field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", component.Pid()))
	t.must(err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(text)[1]), 64)
	t.must(err)
	return kib / 1024
}

func reportMemory(b *testing.B, t tenant, when string) {
	b.ReportMetric(mebibytes(t, t.Controller, "VmHWM"), "controller-MiB"+when)
	b.ReportMetric(mebibytes(t, t.Provisioner, "VmHWM"), "provisioner-MiB"+when)
}

var audited = stack.Options{Kube: kubetest.Options{Audit: true}}

// burst reports on n pairs applied at once. Writes include dry runs and those that failed.
func burst(b *testing.B, t tenant, n int) {
	count := func() int {
		requests, err := t.Requests()
		t.must(err)
		return len(slices.DeleteFunc(requests, func(r kubetest.Request) bool {
			return !r.IsWrite() || !strings.Contains(r.User.Username, ":cistern-") || r.ObjectRef.Resource == "events"
		}))
	}
	before := count()
	b.ReportMetric(timePairs(t, "p", n).Seconds(), "s")
	time.Sleep(3 * time.Second) // for any status that was held back
	b.ReportMetric(float64(count()-before)/float64(n), "writes/pair")
	reportMemory(b, t, "")
}

func BenchmarkBurst(b *testing.B) {
	for _, delay := range []time.Duration{0, 100 * time.Millisecond} {
		b.Run(fmt.Sprint("1000 pairs, ", delay, " a call"), func(b *testing.B) {
			s, driver := onTestDriver(b, audited)
			driver.Before(func(testdriver.Call) error { time.Sleep(delay); return nil })
			burst(b, benchTenant(b, s, driver.Name), 1000)
		})
	}
	b.Run("1000 pairs on MinIO", func(b *testing.B) {
		burst(b, benchTenant(b, stack.New(b, audited), stack.DriverName), 1000)
	})
}

func BenchmarkOnePairOnMinIO(b *testing.B) {
	t := benchTenant(b, stack.New(b, stack.Options{}), stack.DriverName)
	var times []time.Duration
	for i := range 51 {
		times = append(times, timePairs(t, fmt.Sprint("p", i, "-"), 1))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2].Milliseconds()), "median-ms")
	b.ReportMetric(float64(slices.Max(times).Milliseconds()), "slowest-ms")

	late := t.another()
	late.create(late.accessClass(nil))
	applyPairs(late, "p", 1)
	time.Sleep(time.Minute)
	b.ReportMetric(float64(untilReady(late, 1, func() { late.create(late.bucketClass(del, nil)) }).Milliseconds()), "after-last-piece-ms")
}

func BenchmarkTenThousandPairs(b *testing.B) {
	s, driver := onTestDriver(b, stack.Options{Kube: audited.Kube, ProvisionerFlags: []string{"--resync=1h"}})
	t := benchTenant(b, s, driver.Name)
	burst(b, t, 10000)

	fresh := benchTenant(b, s, driver.Name)
	time.Sleep(3 * time.Second)
	before := len(writes(t))
	var restarts errgroup.Group
	b.ReportMetric(untilReady(fresh, 1, func() {
		for _, component := range []*stack.Component{t.Controller, t.Provisioner} {
			component.Kill()
			restarts.Go(func() error { return component.Restart(b.Context()) })
		}
		applyPairs(fresh, "cold", 1)
	}).Seconds(), "new-pair-at-restart-s")
	t.must(restarts.Wait())
	var slowest time.Duration
	for i := range 30 {
		slowest = max(slowest, timePairs(fresh, fmt.Sprint("p", i, "-"), 1))
		time.Sleep(time.Second)
	}
	b.ReportMetric(slowest.Seconds(), "new-pair-in-catch-up-s")
	var buckets cosiapi.BucketList
	t.must(t.Client.List(b.Context(), &buckets))
	old := sets.New[string]()
	for _, bucket := range buckets.Items {
		if bucket.Spec.BucketClaimRef.Namespace == t.ns {
			old.Insert(bucket.Name)
		}
	}
	b.ReportMetric(float64(len(slices.DeleteFunc(writes(t)[before:], func(r kubetest.Request) bool {
		return r.ObjectRef.Namespace != t.ns && !old.Has(r.ObjectRef.Name)
	}))), "writes-after-restart")
	reportMemory(b, t, "-after-restart")
	b.ReportMetric(timeHandover(fresh).Seconds(), "new-pair-at-handover-s")
}

// timeHandover times a pair that is made as both leaders stop, with a standby ready for each.
func timeHandover(t tenant) time.Duration {
	replicas := func() []*stack.Component {
		controller, err := t.StartController(t.Context(), "controller", "--leader-elect")
		t.must(err)
		provisioner, err := t.StartProvisioner(t.Context(), stack.ExternalDriver{Name: t.driver, Socket: t.DriverSocket}, "--leader-elect")
		t.must(err)
		return []*stack.Component{controller, provisioner}
	}
	t.Controller.Kill()
	t.Provisioner.Kill()
	leaders := replicas()
	timePairs(t, "led", 1)
	replicas()
	return untilReady(t, 1, func() {
		for _, leader := range leaders {
			t.must(leader.Stop())
		}
		applyPairs(t, "handover", 1)
	})
}

// cpuTicks is the CPU time that the API server, the controller and the provisioner have used.
func cpuTicks(t tenant) (ticks float64) {
	for _, pid := range []int{t.APIServer.Pid(), t.Controller.Pid(), t.Provisioner.Pid()} {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		t.must(err)
		for _, field := range strings.Fields(string(stat))[13:15] { // utime and stime
			n, err := strconv.ParseFloat(field, 64)
			t.must(err)
			ticks += n
		}
	}
	return ticks
}

// BenchmarkSideBySide runs one large burst during ten small ones, each on a new stack,
// so that changes in the machine's speed affect both sizes alike.
func BenchmarkSideBySide(b *testing.B) {
	const small, times = 1000, 10
	start := func() tenant {
		s, driver := onTestDriver(b, stack.Options{ProvisionerFlags: []string{"--resync=1h"}})
		return benchTenant(b, s, driver.Name)
	}
	large := start()
	largeTicks, smallTicks := -cpuTicks(large), 0.0
	var running sync.WaitGroup
	running.Go(func() {
		timePairs(large, "p", small*times)
		largeTicks += cpuTicks(large)
	})
	defer running.Wait()
	for range times {
		t := start()
		before := cpuTicks(t)
		timePairs(t, "p", small)
		smallTicks += cpuTicks(t) - before
		t.must(t.Close())
	}
	running.Wait()
	b.ReportMetric(largeTicks/(smallTicks/times), "cpu-ratio")
}

func BenchmarkUnrelatedSecrets(b *testing.B) {
	s, driver := onTestDriver(b, stack.Options{})
	t := benchTenant(b, s, driver.Name)
	reportMemory(b, t, "-before")
	inParallel(t, 50000, func(ctx context.Context, i int) error {
		secret := t.secret("s" + strconv.Itoa(i))
		secret.Data = map[string][]byte{"key": make([]byte, 1024)}
		return t.Client.Create(ctx, secret)
	})
	timePairs(t, "p", 1)
	reportMemory(b, t, "-after")
}

func BenchmarkFailingDriver(b *testing.B) {
	s, driver := onTestDriver(b, stack.Options{})
	t := benchTenant(b, s, driver.Name)
	driver.Before(func(testdriver.Call) error { return status.Error(codes.ResourceExhausted, "slow down") })
	applyPairs(t, "p", 1000)
	time.Sleep(15 * time.Second) // until every first try is made
	const window = 20 * time.Second
	before := len(driver.Calls())
	time.Sleep(window)
	b.ReportMetric(float64(len(driver.Calls())-before)/window.Seconds(), "calls/s")
}

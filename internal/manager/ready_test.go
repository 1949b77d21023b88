package manager

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
	"github.com/cistern-storage/cistern/internal/testbed/kubetest"
	"github.com/cistern-storage/cistern/internal/testbed/program"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStandbyIsReadyOnlyOnceItHasListed(t *testing.T) {
	cluster := kubetest.New(t, kubetest.Options{})
	must(t, cluster.Client.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "taken"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("another"), LeaseDurationSeconds: new(int32(3600))},
	}))

	asked, ask := context.WithCancel(t.Context())
	answered, answer := context.WithCancel(t.Context())
	defer answer()
	config := rest.CopyConfig(cluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/buckets") {
				ask()
				<-answered.Done()
			}
			return next.RoundTrip(req)
		})
	})
	probes, err := program.FreeAddress(t.Context())
	must(t, err)
	flags := Flags{Namespace: "default", leaderElect: true, metricsAddress: "0", probeAddress: probes}
	options, err := flags.Options("taken")
	must(t, err)
	mgr, err := New(config, options)
	must(t, err)
	_, err = mgr.GetCache().GetInformer(t.Context(), &cosiapi.Bucket{})
	must(t, err)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		defer ask()
		if err := mgr.Start(t.Context()); err != nil {
			t.Error(err)
		}
	})

	<-asked.Done()
	must(t, program.Poll(t.Context(), program.HTTPReady(http.DefaultClient, "http://"+probes+"/healthz")))
	ready := program.HTTPReady(http.DefaultClient, "http://"+probes+"/readyz")
	if ready(t.Context()) == nil {
		t.Error("it was ready before it had its Buckets")
	}
	answer()
	must(t, program.Poll(t.Context(), ready))
}

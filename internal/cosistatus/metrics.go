package cosistatus

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var timeToReady = promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
	Name:    "cistern_time_to_ready_seconds",
	Help:    "Time from an object's creation, or from its ceasing to be ready, until it was ready.",
	Buckets: prometheus.ExponentialBuckets(0.05, 2, 14),
}, []string{"kind"})

func observeReady(kind string) func(time.Duration) {
	observer := timeToReady.WithLabelValues(kind)
	return func(took time.Duration) { observer.Observe(took.Seconds()) }
}

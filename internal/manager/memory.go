package manager

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// collectOften trades a little CPU for memory, nearly all of which is long-lived caches.
func collectOften() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}

// newInformer keeps the first list from taking several times the memory of the
// cache, on an API server that cannot stream it.
func newInformer(source cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	server := cache.ToListerWatcherWithContext(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		WatchFuncWithContext: server.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			if options.ResourceVersion == "0" {
				// At version 0 the server ignores the page size.
				options.ResourceVersion = ""
			}
			page, err := server.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, func(item runtime.Object) error {
				if object, ok := item.(metav1.Object); ok {
					object.SetManagedFields(nil)
				}
				return nil
			})
		},
	}, example, resync, indexers)
}

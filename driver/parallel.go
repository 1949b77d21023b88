package driver

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
)

// parallelReads is how many requests one call has under way, when it has many to make.
const parallelReads = 8

// inParallel maps ids through read, in order, and drops nil results. It stops
// at an error, and returns that of the earliest ID, so that the same trouble
// gives the same message.
func inParallel[T any](ctx context.Context, ids []string, read func(context.Context, string) (*T, error)) ([]T, error) {
	results, errs := make([]*T, len(ids)), make([]error, len(ids))
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	group.SetLimit(parallelReads)
	for i := 0; i < len(ids) && failed.Err() == nil; i++ {
		group.Go(func() error {
			results[i], errs[i] = read(ctx, ids[i])
			return errs[i]
		})
	}
	if group.Wait() != nil {
		return nil, cmp.Or(errs...)
	}
	var found []T
	for _, result := range results {
		if result != nil {
			found = append(found, *result)
		}
	}
	return found, nil
}

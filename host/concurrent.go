package host

import (
	"context"
	"errors"
	"sync"
	"time"
)

// await returns the outcome of work that goes on even if ctx ends first.
func await(ctx context.Context, done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// detached calls work, and returns early if ctx ends first. The work then goes on, and abandoned is given its result.
func detached[T any](ctx context.Context, work func() (T, error), abandoned func(T)) (T, error) {
	if ctx.Done() == nil {
		return work()
	}
	var result, none T
	done := make(chan error)
	go func() {
		var err error
		result, err = work()
		select {
		case done <- err:
		case <-ctx.Done():
			if err == nil {
				abandoned(result)
			}
		}
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// sleep waits for d on the host's clock, or until ctx ends.
func (h *Host) sleep(ctx context.Context, d time.Duration) error {
	elapsed := make(chan error, 1)
	stop := h.cfg.Clock.AfterFunc(d, func() { elapsed <- nil })
	defer stop()
	return await(ctx, elapsed)
}

// storeWorkers is how many sessions a host reads, loads or closes at once. That work waits on the store, so it is more than the cores.
const storeWorkers = 16

// inParallel calls do for each index below n.
func inParallel(n int, do func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for first := range min(n, storeWorkers) {
		wg.Go(func() {
			for i := first; i < n; i += storeWorkers {
				errs[i] = do(i)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

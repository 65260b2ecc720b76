//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/bench/internal/shop"
)

// fault breaks something, and mends it before it returns.
type fault struct {
	counter Counter
	inject  func(context.Context) error
}

// injectFaults gives each replica and the database faults of their own, so that faults overlap.
// It goes on past count until each of them has had every kind.
func (s *soak) injectFaults(ctx context.Context, count int) error {
	var begun atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	injectInRotation := func(faults []fault, first int, leastGap, mostGap time.Duration) {
		group.Go(func() error {
			for i := first; ; i++ {
				if err := sleepBetween(ctx, leastGap, mostGap); err != nil {
					return err
				}
				begunSoFar := begun.Add(1)
				hadEveryKind := i >= first+len(faults)
				if begunSoFar > int64(count) && hadEveryKind {
					return nil
				}
				next := faults[i%len(faults)]
				if err := next.inject(ctx); err != nil {
					return fmt.Errorf("%s: %w", next.counter, err)
				}
				s.stats.add(next.counter, 1)
			}
		})
	}
	for i, r := range s.replicas {
		injectInRotation(s.faultsOf(r), 2*i, leaseTimeout/5, 2*leaseTimeout)
	}
	if !s.OnDisk {
		injectInRotation([]fault{{Restarts, s.database.restart}, {Failovers, s.failOver}, {FullDisks, s.database.fillDisk}}, 0, 3*leaseTimeout, 6*leaseTimeout)
	}
	return group.Wait()
}

func (s *soak) faultsOf(r *replica) []fault {
	faults := []fault{
		{Kills, func(context.Context) error {
			return errors.Join(r.kill(), r.start())
		}},
		{Pauses, func(ctx context.Context) error {
			if err := r.signal(syscall.SIGSTOP); err != nil {
				return err
			}
			_ = sleepBetween(ctx, leaseTimeout*11/10, 2*leaseTimeout)
			return r.signal(syscall.SIGCONT)
		}},
		{ClockJumps, r.jumpClock},
	}
	if s.OnDisk {
		return append(faults, fault{FullDisks, r.fillDisk})
	}
	return append(faults, []fault{
		{Cuts, func(ctx context.Context) error {
			for range 1 + rand.N(10) {
				r.proxy.Cut()
				_ = sleepBetween(ctx, 0, 50*time.Millisecond)
			}
			return nil
		}},
		{Stalls, func(ctx context.Context) error {
			resume := r.proxy.Stall()
			defer resume()
			return sleepBetween(ctx, leaseTimeout/5, 2*leaseTimeout)
		}},
		// This is what a jump of the database's clock does, or the suspension of a host's machine.
		// The host's own clock gives it no warning, so only the fence stops its writes.
		{EarlyExpiry, func(ctx context.Context) error { return s.database.expire(ctx, r.name) }},
	}...)
}

const maxClockLag = time.Hour

// jumpClock puts a replica's clock wrong for a moment. A wait that begins while it is ahead ends that much later, so it is never far ahead.
func (r *replica) jumpClock(ctx context.Context) error {
	offset := []time.Duration{-maxClockLag, -leaseTimeout, 3 * leaseTimeout}[rand.N(3)]
	_, jumpErr := r.call(ctx, Request{Operation: setClock, Offset: offset})
	_ = sleepBetween(ctx, 0, leaseTimeout)
	_, mendErr := r.call(ctx, Request{Operation: setClock})
	return errors.Join(jumpErr, mendErr)
}

func (r *replica) fillDisk(ctx context.Context) error {
	free, err := shop.FillDisk(r.cmd.Process.Pid)
	if err != nil {
		return err
	}
	_ = sleepBetween(ctx, leaseTimeout/10, leaseTimeout)
	return free()
}

func (s *soak) failOver(ctx context.Context) error {
	return s.database.failOver(ctx, func(primary string) {
		for _, r := range s.replicas {
			r.proxy.Redirect(primary)
		}
	})
}

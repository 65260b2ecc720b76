package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/host/msp/client"
)

const (
	requestsInFlight   = 3
	maxLifeRequests    = 100
	requestsOnFullDisk = 10 // the last of a host's life, if it meets one
	maxKillDelay       = 2 * time.Millisecond
	// maxRequestPause leaves a host time for its model and its tools.
	maxRequestPause = 16 * time.Millisecond
)

// write runs one host after another, and stops each with a signal.
func (r *round) write(ctx context.Context) error {
	for {
		killsLeft := r.killsLeft.Add(-1)
		if killsLeft < 0 {
			return nil
		}
		signal, count := syscall.SIGKILL, &r.stats.Kills
		if rand.N(4) == 0 {
			signal, count = syscall.SIGTERM, &r.stats.Drains
		}
		if err := r.serve(ctx, r.workerFlags(), func(h *hostProcess) error { return r.load(ctx, h, signal) }); err != nil {
			return err
		}
		count.Add(1)
		select {
		case r.killed <- struct{}{}:
		default:
		}
	}
}

// load keeps a host busy until it stops. The signal comes a random moment after a
// random number of requests, so a slow machine does as much work as a fast one.
func (r *round) load(ctx context.Context, h *hostProcess, signal syscall.Signal) error {
	var left atomic.Int64
	left.Store(1 + rand.Int64N(maxLifeRequests))
	group, ctx := errgroup.WithContext(ctx)
	for range requestsInFlight {
		group.Go(func() error {
			for {
				requestsLeft := left.Add(-1)
				if requestsLeft == requestsOnFullDisk && rand.N(5) == 0 {
					r.fillDisk(h)
				}
				if requestsLeft == 0 {
					time.AfterFunc(rand.N(maxKillDelay), func() { h.stop(signal) })
				}
				err := r.request(ctx, h.Client, r.sessions[rand.N(len(r.sessions))])
				if hostIsGone(err) && (h.wantExitCode.Load() != 0 || h.diskIsFull.Load()) {
					return nil
				}
				if isRefusal := errors.As(err, new(*client.Error)); err != nil && (!isRefusal || !h.diskIsFull.Load()) {
					return err
				}
				time.Sleep(rand.N(maxRequestPause))
			}
		})
	}
	return group.Wait()
}

// fillDisk does nothing where the system has no way to.
func (r *round) fillDisk(h *hostProcess) {
	h.diskIsFull.Store(true)
	if _, err := shop.FillDisk(h.process.Pid); err == nil {
		r.stats.FullDisks.Add(1)
	}
}

// request sends a command or a decision to a session, and tries to load the session if this host does not have it.
func (r *round) request(ctx context.Context, c *client.Client, s *session) error {
	err := s.approve(ctx, c)
	if err == nil {
		err = s.send(ctx, c, s.nextCommand())
	}
	if refusedAs(err, "sessionNotLoaded", "sessionNotFound", "sessionInUse") {
		err = s.open(ctx, c)
	}
	if refusedAs(err, "sessionInUse") {
		r.stats.LeaseConflicts.Add(1)
		return nil
	}
	return err
}

// hostIsGone reports whether a request failed because its host died, is draining or has drained.
func hostIsGone(err error) bool {
	_, died := errors.AsType[*client.HostDiedError](err)
	return died || errors.Is(err, client.ErrClosed) || refusedAs(err, "cancelled")
}

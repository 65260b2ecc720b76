package soak

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/host/msp/client"
)

const (
	requestsInFlight = 6
	maxLifeRequests  = 150
	maxKillDelay     = 2 * time.Millisecond
)

// write runs one host after another, and kills each.
func (r *round) write(ctx context.Context) error {
	for r.killsLeft.Add(-1) >= 0 {
		if err := r.serve(ctx, func(c *client.Client, kill func()) error { return r.load(ctx, c, kill) }); err != nil {
			return err
		}
		r.stats.Kills.Add(1)
		select {
		case r.killed <- struct{}{}:
		default:
		}
	}
	return nil
}

// load keeps a host busy until it dies. The kill comes a random moment after a
// random number of requests, so a slow machine does as much work as a fast one.
func (r *round) load(ctx context.Context, c *client.Client, kill func()) error {
	var left atomic.Int64
	left.Store(1 + rand.Int64N(1+rand.Int64N(maxLifeRequests)*2))
	group, ctx := errgroup.WithContext(ctx)
	for range requestsInFlight {
		group.Go(func() error {
			for {
				if left.Add(-1) == 0 {
					time.AfterFunc(rand.N(maxKillDelay), kill)
				}
				if err := r.request(ctx, c, r.sessions[rand.N(len(r.sessions))]); err != nil {
					return ignoreDeath(err)
				}
			}
		})
	}
	return group.Wait()
}

// request sends a command to a session, and tries to load the session if this host does not have it.
func (r *round) request(ctx context.Context, c *client.Client, s *session) error {
	err := s.send(ctx, c, s.nextCommand())
	if refusedAs(err, "sessionNotLoaded", "sessionNotFound", "sessionInUse") {
		err = s.open(ctx, c)
	}
	if refusedAs(err, "sessionInUse") {
		r.stats.LeaseConflicts.Add(1)
	} else if !refusedAs(err, "backpressured") {
		return err
	}
	return nil
}

func died(err error) bool {
	_, ok := errors.AsType[*client.HostDiedError](err)
	return ok
}

func ignoreDeath(err error) error {
	if died(err) {
		return nil
	}
	return err
}

// Package soak stops real `refold serve` processes of one pool at random, with SIGKILL or SIGTERM,
// while they contend for the same sessions, with lease-free readers beside them. Their turns
// call a model on loopback and the tools of a real MCP server. It sees only what the outside
// world sees: the protocol, the tools' effects, and the exit code of `refold verify`.
//
// A kill leaves the page cache intact, so it cannot show a missing fsync.
// Package sim does that.
package soak

import (
	"context"
	"fmt"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/bench/internal/shop"
)

const (
	writers          = 3
	sessionsPerRound = 4
	// killsPerRound bounds the logs, and so the time that checking them takes. It is enough to fill several segments.
	killsPerRound = 50
)

// Config describes a soak. The context of [Run] bounds its time.
type Config struct {
	Binary string // refold
	// ToolServer is a command that calls [ServeTools] with one more argument, which the soak adds.
	ToolServer []string
	Dir        string // empty; it is the hosts' home and holds their data
	Kills      int    // by either signal
}

// Stats counts what a soak reached.
type Stats struct {
	Kills          atomic.Int64 // by SIGKILL
	Drains         atomic.Int64 // by SIGTERM
	FullDisks      atomic.Int64 // that a host met before its signal
	Acks           atomic.Int64 // first answers
	Unanswered     atomic.Int64 // commands that a signal caught in flight
	Replays        atomic.Int64 // answers compared with the first
	LeaseConflicts atomic.Int64
	Reads          atomic.Int64 // lease-free, beside the writers
	Events         atomic.Int64 // in the final views

	CompletedTurns atomic.Int64
	CrashedTurns   atomic.Int64 // by a fourth crash at one point
	Adoptions      atomic.Int64 // sessions that a round's last host finished with no client
	Approvals      atomic.Int64
	Compactions    atomic.Int64

	Effects         atomic.Int64 // calls that ran
	Reruns          atomic.Int64 // of read-only and idempotent calls
	UnknownOutcomes atomic.Int64 // calls that ran and have no result
	Repeats         atomic.Int64 // orders that the model asked for again
	Warnings        atomic.Int64 // approvals that were rejected, since they warned of a repeat
	Resolutions     atomic.Int64 // by the operator
	ModelRefusals   atomic.Int64 // during its outages
	Expiries        atomic.Int64 // of approvals
}

func (s *Stats) String() string {
	var text strings.Builder
	for field, value := range reflect.ValueOf(s).Elem().Fields() {
		fmt.Fprintf(&text, "\n%7d %s", value.Addr().Interface().(*atomic.Int64).Load(), field.Name)
	}
	return text.String()
}

// Run soaks until it has stopped cfg.Kills hosts, or a promise is broken. It leaves no host behind.
func Run(ctx context.Context, cfg Config) (*Stats, error) {
	model, stats := new(shop.Model), new(Stats)
	endpoint := httptest.NewServer(model)
	defer func() {
		endpoint.Close()
		stats.Repeats.Store(model.Repeats.Load())
		stats.ModelRefusals.Store(model.Refused.Load())
	}()
	for left := cfg.Kills; left > 0; left -= killsPerRound {
		r := &round{Config: cfg, model: model, modelURL: endpoint.URL, stats: stats, killed: make(chan struct{}, 1)}
		r.killsLeft.Store(int64(min(left, killsPerRound)))
		for range sessionsPerRound {
			r.sessions = append(r.sessions, newSession(stats))
		}
		if err := r.run(ctx); err != nil {
			return stats, fmt.Errorf("after %d kills: %w", stats.Kills.Load()+stats.Drains.Load(), err)
		}
	}
	return stats, nil
}

// round is a run of kills over sessions of its own, which are then checked in full.
type round struct {
	Config
	model     *shop.Model
	modelURL  string
	till      shop.Till
	stats     *Stats
	sessions  []*session
	killsLeft atomic.Int64
	killed    chan struct{} // holds a token if there has been a kill since it was last read
}

func (r *round) run(ctx context.Context) error {
	if err := r.prepareTools(); err != nil {
		return err
	}
	all, allCtx := errgroup.WithContext(ctx)
	writing := make(chan struct{})
	all.Go(func() error { return r.read(allCtx, writing) })
	all.Go(func() error { return r.verifyAfterKills(allCtx, writing) })
	all.Go(func() error { return r.resolve(allCtx, writing) })
	all.Go(func() error {
		r.model.FailNowAndThen(writing)
		return nil
	})
	all.Go(func() error {
		defer close(writing)
		group, ctx := errgroup.WithContext(allCtx)
		for range writers {
			group.Go(func() error { return r.write(ctx) })
		}
		return group.Wait()
	})
	if err := all.Wait(); err != nil {
		return err
	}
	return r.audit(ctx)
}

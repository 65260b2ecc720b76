// Package soak kills real `refold serve` processes at random while they contend
// for the same sessions, with lease-free readers beside them. It sees only what
// a client sees: the protocol, and the exit code of `refold verify`.
//
// A kill leaves the page cache intact, so it cannot show a missing fsync.
// Package sim does that.
package soak

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/host/msp/client"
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
	Dir    string // empty; it is the hosts' home and holds their data
	Kills  int
}

// Stats counts what a soak reached.
type Stats struct {
	Kills          atomic.Int64
	Acks           atomic.Int64 // first answers
	Unanswered     atomic.Int64 // commands that a kill caught in flight
	Replays        atomic.Int64 // answers compared with the first
	LeaseConflicts atomic.Int64
	Reads          atomic.Int64 // lease-free, beside the writers
	CrashedTurns   atomic.Int64
	Events         atomic.Int64 // in the final views
}

func (s *Stats) String() string {
	return fmt.Sprintf("%d kills, %d commands acknowledged, %d caught in flight, %d replays compared, %d lease conflicts, "+
		"%d lease-free reads, %d turns ended by a crash, %d view events checked",
		s.Kills.Load(), s.Acks.Load(), s.Unanswered.Load(), s.Replays.Load(), s.LeaseConflicts.Load(),
		s.Reads.Load(), s.CrashedTurns.Load(), s.Events.Load())
}

// Run soaks until it has made cfg.Kills kills, or a promise is broken. It leaves no process behind.
func Run(ctx context.Context, cfg Config) (*Stats, error) {
	stats := new(Stats)
	for left := cfg.Kills; left > 0; left -= killsPerRound {
		r := &round{Config: cfg, stats: stats, killed: make(chan struct{}, 1)}
		r.killsLeft.Store(int64(min(left, killsPerRound)))
		for range sessionsPerRound {
			r.sessions = append(r.sessions, newSession(stats))
		}
		if err := r.run(ctx); err != nil {
			return stats, fmt.Errorf("after %d kills: %w", stats.Kills.Load(), err)
		}
	}
	return stats, nil
}

// round is a run of kills over sessions of its own, which are then checked in full.
type round struct {
	Config
	stats     *Stats
	sessions  []*session
	killsLeft atomic.Int64
	killed    chan struct{} // holds a token if there has been a kill since it was last read
}

func (r *round) run(ctx context.Context) error {
	all, allCtx := errgroup.WithContext(ctx)
	writing := make(chan struct{})
	all.Go(func() error { return r.read(allCtx, writing) })
	all.Go(func() error { return r.verifyAfterKills(allCtx, writing) })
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

// refold returns a command that no setting of the caller's reaches, and that is killed when ctx ends.
func (r *round) refold(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.Binary, args...)
	cmd.Env = []string{"HOME=" + r.Dir}
	return cmd
}

// serve runs a host for as long as use does.
func (r *round) serve(ctx context.Context, use func(c *client.Client, kill func()) error) error {
	hostCtx, kill := context.WithCancel(ctx)
	defer kill()
	var log strings.Builder // complete once the host has been waited for
	cmd := r.refold(hostCtx, "serve")
	cmd.Stderr = &log
	c, err := client.Spawn(ctx, cmd, client.Options{Name: "soak", OnMessage: r.hear})
	if err != nil {
		return fmt.Errorf("start a host: %w", err)
	}
	if err = use(c, kill); err != nil {
		kill()
	}
	exit := c.Close(context.WithoutCancel(ctx))
	// An exit code of -1 is a signal. Any other end of a host that we did not close is its own doing.
	if err == nil && (hostCtx.Err() == nil || cmd.ProcessState.ExitCode() != -1) {
		err = exit
	}
	if err != nil {
		return fmt.Errorf("%w\n%s", err, &log)
	}
	return nil
}

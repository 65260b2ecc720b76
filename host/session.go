package host

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// Session is a loaded session. It is safe for concurrent use. Once it is
// closed, its methods return a [*NotLoadedError].
type Session struct {
	host *Host
	id   ID
	log  eventlog.Log

	mu       sync.Mutex
	inbox    []task
	draining bool    // a goroutine is running the loop
	summary  Summary // as of the last commit

	// The rest belongs to the loop.
	state     *fold.State
	runners   runners
	job       *job
	drafts    map[ID]*strings.Builder // text streamed into open messages
	deltas    uint32                  // streamed since the last view event
	followers []Follower
	recent    recentEvents
	snapshots snapshots
	idle      idleTimers
	closed    bool
}

// ID returns the session's id.
func (s *Session) ID() ID { return s.id }

// Summary describes the session as of its last commit.
func (s *Session) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}

// Submit admits a command under id, and returns once the command and its
// effects are stored. The same id and command again get the same answer, with
// Replayed set. So after any error, an ended ctx included, a retry is safe.
//
// A [*Rejection] is such a lasting answer. An [*AppendError] closes the session.
func (s *Session) Submit(ctx context.Context, id ID, command Command) (Ack, error) {
	if err := ctx.Err(); err != nil {
		return Ack{}, err
	}
	type answer struct {
		ack Ack
		err error
	}
	done := make(chan answer, 1)
	s.Enqueue(id, command, func(ack Ack, err error) { done <- answer{ack, err} })
	select {
	case a := <-done:
		return a.ack, a.err
	case <-ctx.Done():
		return Ack{}, ctx.Err()
	}
}

// Enqueue is Submit without the wait. Commands are admitted in the order of
// the calls, and those that wait together share one commit. answer is called
// once, before any follower sees the command's effects, and must not block.
// The session keeps the command's slices, so do not change them.
func (s *Session) Enqueue(id ID, command Command, answer func(Ack, error)) {
	h, began := s.host, s.host.cfg.Clock.Now()
	intake, refusal := fold.NewIntake(id, command)
	if _, renames := command.(Rename); renames {
		refusal = cmp.Or(h.requireDurable("rename"), refusal)
	}
	var ack Ack
	done := func(err error) {
		if err != nil {
			ack, refusal = Ack{}, err
		}
		h.answered(command.Method(), ack.Replayed, refusal, began)
		answer(ack, refusal)
	}
	if refusal != nil {
		done(nil)
		return
	}
	s.post(task{size: intake.Size(), done: done, decide: func(b *batch) {
		s.recordReading(b)
		decided, events, err := fold.Decide(s.state, intake, b.env)
		ack, refusal = decided, err
		s.add(b, events)
	}})
}

// onLoop calls f on the loop, between commits and after everything posted before it.
func (s *Session) onLoop(ctx context.Context, f func()) error {
	done := make(chan error, 1)
	s.post(task{endsBatch: true, done: func(err error) {
		if err == nil {
			f()
		}
		done <- err
	}})
	return await(ctx, done)
}

// View returns the session as it is once the commands submitted so far are stored.
func (s *Session) View(ctx context.Context) (*View, error) {
	var view *View
	if err := s.onLoop(ctx, func() { view = s.view() }); err != nil {
		return nil, err
	}
	return view, nil
}

// Release unloads the session as [Host.Close] would: a continuing turn is drained and
// left for the next load, and any other turn is cancelled. Releasing twice is harmless.
func (s *Session) Release(ctx context.Context) error { return s.Close(ctx) }

// Close cancels the running turn, keeps the queue and frees the lease. An
// ephemeral session is gone for good. Closing twice is harmless.
func (s *Session) Close(ctx context.Context) error {
	done := make(chan error, 1)
	s.post(task{
		endsBatch: true,
		decide:    func(b *batch) { s.add(b, fold.Shutdown(s.state, b.env)) },
		done: func(err error) {
			if err == nil {
				err = s.unload(ClosedByHost)
			} else if is[*NotLoadedError](err) {
				err = nil
			}
			done <- err
		},
	})
	return await(ctx, done)
}

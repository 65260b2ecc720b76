package host

import (
	"context"
	"errors"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
)

// Session is a loaded session. It is safe for concurrent use. Once it is
// closed, its methods return a [*NotLoadedError].
type Session struct {
	host     *Host
	id       ID
	parent   ID
	loop     *loop.Loop
	serves   []string                          // see [fold.Env.Serves]
	admit    func(others int, alone bool) bool // is [fold.Env.AdmitSuspect], made once
	answerer eventlog.Answerer                 // of its log, if the store has a relay
	runners  runners                           // belongs to the loop
}

// ID returns the session's id.
func (s *Session) ID() ID { return s.id }

// Summary describes the session as of its last commit.
func (s *Session) Summary() Summary { return s.loop.Summary() }

// Submit admits a command under id, and returns once the command and its
// effects are stored. The same id and command again get the same answer, with
// Replayed set. So after any error, an ended ctx included, a retry is safe.
//
// A [*Rejection] is such a lasting answer. An [*AppendError] closes the session.
func (s *Session) Submit(ctx context.Context, id ID, command Command) (Ack, error) {
	in, began, err := s.host.intake(ctx, id, command)
	if err != nil {
		return Ack{}, err
	}
	return s.loop.Submit(ctx, in, began)
}

// Enqueue is Submit without the wait. Commands are admitted in the order of
// the calls, and those that wait together share one commit. answer is called
// once, before any follower sees the command's effects, and must not block.
func (s *Session) Enqueue(id ID, command Command, answer func(Ack, error)) {
	in, began, err := s.host.intake(context.Background(), id, command)
	if err != nil {
		answer(Ack{}, err)
		return
	}
	s.loop.Enqueue(in, began, answer)
}

// View returns the session as it is once the commands submitted so far are stored.
func (s *Session) View(ctx context.Context) (*View, error) { return s.loop.View(ctx) }

// Follower is handed a session's view events as they happen, for adapters that
// keep their own queues. Its methods are called from the session's loop, so they
// must not block or wait for the session. [Session.Subscribe] has no such rule.
type Follower interface {
	Observe(ViewEvent)
	// Closed is the last call, with a [*NotLoadedError] or an [*AppendError].
	Closed(cause error)
}

// Follow adds f, which must be comparable, unless it is following already. It
// then calls attached, from the loop, with the view that f's next event follows.
// A followed session is never unloaded for idleness.
func (s *Session) Follow(f Follower, attached func(*View)) error {
	return <-s.loop.StartFollowing(loop.Following{Follower: f, Attached: attached})
}

// Unfollow removes f. Once it returns, f is not called again.
func (s *Session) Unfollow(f Follower) { <-s.loop.Unfollow(f) } //nolint:errcheck // A session that has closed has no followers.

// Release unloads the session as [Host.Close] would: a continuing turn is drained and
// left for the next load, and any other turn is cancelled. Releasing twice is harmless.
func (s *Session) Release(ctx context.Context) error {
	deadline, cancel := s.host.drainDeadline(ctx)
	defer cancel()
	if err := clock.Await(ctx, s.loop.Drain(deadline)); err != nil {
		return err
	}
	return s.runners.awaitClosed(ctx)
}

// Close cancels the running turn, even one that would continue. It keeps the queue, frees
// the lease and closes the runner. An ephemeral session is gone for good. Closing twice is harmless.
func (s *Session) Close(ctx context.Context) error {
	if err := s.close(ctx); !is[*NotLoadedError](err) {
		return err
	}
	return s.runners.awaitClosed(ctx)
}

// close is Close, and returns a [*NotLoadedError] if the session had closed already.
func (s *Session) close(ctx context.Context) error {
	if err := s.closeLoop(ctx); err != nil {
		return err
	}
	return s.runners.awaitClosed(ctx)
}

// closeLoop waits for the session's sinks only if no pool would load it again for them.
func (s *Session) closeLoop(ctx context.Context) error {
	if h := s.host; len(h.cfg.Sinks) == 0 || h.adopts() {
		return s.loop.Close(ctx)
	}
	deadline, cancel := s.host.drainDeadline(ctx)
	defer cancel()
	return clock.Await(ctx, s.loop.DeliverAndClose(deadline))
}

// attach applies a second open to the session. If that is unloading, it waits for the end of that.
func (s *Session) attach(ctx context.Context, o OpenOptions) (err error) {
	if s.loop.Leaving() {
		if err := s.loop.AwaitUnloaded(ctx); err != nil {
			return err
		}
		return &NotLoadedError{Session: s.id}
	}
	var runner Runner
	if o.NewRunner != nil && !o.forParent {
		runner, err = s.host.newRunner(ctx, new(s.Summary().Header), o.NewRunner)
		if err != nil {
			return err
		}
	}
	err = s.loop.Attach(s.host.foldOpen(o), func() {
		s.loop.UsedBy(o.user)
		s.runners.replace(runner, o.NewRunner)
		s.loop.FollowNow(loop.Following{Follower: o.Follower, Attached: o.Attached})
	})
	if err != nil {
		return errors.Join(err, closeRunner(runner))
	}
	return nil
}

// loopOwner is a session as its loop knows it. It keeps the methods of [loop.Owner] out of the public API.
type loopOwner struct{ *Session }

func (s loopOwner) Env() fold.Env {
	env := s.host.env(s.runners.factory)
	env.Serves, env.AdmitSuspect = s.serves, s.admit
	return env
}

func (s loopOwner) Ancestors(child *fold.Header) (fold.Ancestors, error) {
	return s.host.ancestorsOf(context.Background(), child.Parent, child.Call)
}

func (s loopOwner) Prepare(job *loop.Job, state *fold.State) func() {
	if job.Alone {
		s.runners.promote()
	}
	s.host.traceJob(job, state)
	switch job.Work.Kind {
	case fold.RunAction:
		return s.prepareAction(job, state)
	case fold.Deliver:
		return s.newSinkJob(job, state).run
	case fold.Reconcile:
		return s.prepareReconcile(job, state)
	case fold.StartChild, fold.FollowChild, fold.CollectChild:
		return s.newChildJob(job, state).run
	}
	return s.prepareStep(job, state)
}

func (s loopOwner) Answered(method event.Method, replayed bool, err error, began time.Time) {
	s.host.observeAnswer(method, replayed, err, began)
}

func (s loopOwner) Published(before, after *Summary, events []event.Event) {
	s.host.observePending(before, after)
	if activityChanged(before.Activity, after.Activity) {
		s.host.announce(ActivityChanged, *after)
	}
	s.host.tellFamily(&after.Header, events)
}

func (s loopOwner) Released(last *Summary, setback *loop.Setback) {
	h := s.host
	if setback == nil {
		s.runners.close(&h.background, func() {})
	} else {
		h.beginSetback(s.id, setback.Calls, s.runners.factory)
		s.runners.close(&h.background, func() { h.awaitCalls(setback.Calls) })
	}
	h.sessions.remove(s.Session)
	h.suspects.release(s.id)
	if !h.Durable() {
		h.closeChildrenOfCalls(s.id)
	}
	h.observePending(last, &Summary{})
	h.cfg.Observer.Sessions(-1)
}

func (s loopOwner) Closed(why loop.Ending, failure error) {
	h, notice := s.host, ClosedByHost
	switch why {
	case loop.Unneeded:
		notice = ClosedIdle
	case loop.Failed:
		notice = ClosedByFailure
		if is[*LeaseLostError](failure) {
			h.recoveryObserver().LeaseLost()
		}
		h.cfg.Logger.Error("a session was closed by a failure", "session", s.id, "error", errors.Unwrap(failure))
	}
	h.announce(notice, s.Summary())
}

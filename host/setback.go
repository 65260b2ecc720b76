package host

import (
	"context"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/loop"
)

// A failed append closes its session, since the state is then ahead of the log. That is no crash of a continuing
// turn: its calls go on, the host keeps what they return, and it loads the session again once the store can be written.

// maxSetbackDelay is the longest pause between two tries to load such a session.
const maxSetbackDelay = 2 * time.Second

// setbacks holds the calls of each session that this host had to let go of, and has not loaded since. The zero value is empty.
type setbacks struct {
	mu    sync.Mutex
	calls map[ID][]*loop.Job
}

func (s *setbacks) add(session ID, calls []*loop.Job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls == nil {
		s.calls = map[ID][]*loop.Job{}
	}
	s.calls[session] = append(s.calls[session], calls...)
}

func (s *setbacks) has(session ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, has := s.calls[session]
	return has
}

// record applies to a session's state what its calls have returned, and returns the events.
func (s *setbacks) record(state *fold.State, env fold.Env) (events []event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	env.Draining = true
	for _, call := range s.calls[state.Header.Session] {
		if report := call.Result(); report != nil {
			events = append(events, fold.Record(state, call.Work, report, env)...)
		}
	}
	return events
}

// end forgets a session, and cancels its calls that are still running. Their results then come late, if at all.
func (s *setbacks) end(session ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, call := range s.calls[session] {
		call.Cancel()
	}
	delete(s.calls, session)
}

// awaitCalls waits until each call has returned, or the host is closing. One that was stopped, as at its timeout, has only [fold.MaxLinger] more.
func (h *Host) awaitCalls(calls []*loop.Job) {
	for _, call := range calls {
		ctx, giveUp := context.WithCancel(h.lifetime)
		stop := context.AfterFunc(call.Context(), func() { h.cfg.Clock.AfterFunc(fold.MaxLinger, giveUp) })
		call.AwaitResult(ctx)
		stop()
		giveUp()
	}
}

// beginSetback is for a session whose continuing turn could not be written. factory is the one that its open brought, if any.
func (h *Host) beginSetback(id ID, calls []*loop.Job, factory RunnerFactory) {
	h.setbacks.add(id, calls)
	h.background.Go(func() { h.outlastSetback(id, calls, OpenOptions{NewRunner: factory, user: loop.Engine}) })
}

// outlastSetback waits for the calls of a session that could not be written, and then for the store, and carries that session on.
func (h *Host) outlastSetback(id ID, calls []*loop.Job, o OpenOptions) {
	ctx := h.lifetime
	h.awaitCalls(calls)
	for delay := unreachableDelay; h.setbacks.has(id); delay = min(2*delay, maxSetbackDelay) {
		err := clock.Sleep(ctx, h.cfg.Clock, delay)
		var loaded bool
		if err == nil {
			loaded, err = h.revive(ctx, id, fold.Running, o)
		}
		switch {
		case loaded:
			return
		case h.Closing(): // The setback stays, since a child may yet have this host visit the session.
			for _, call := range calls {
				call.Cancel()
			}
			return
		case !isUnreachable(err), is[*InUseError](err):
			h.setbacks.end(id)
		}
	}
}

package host

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// create stores a new session. Its runner is built first, so that a failure leaves nothing.
func (h *Host) create(ctx context.Context, state *fold.State, o OpenOptions, commits eventlog.Commits) (*Session, error) {
	runner, err := h.newRunner(ctx, &state.Header, o)
	if err != nil {
		return nil, err
	}
	var snapshots snapshots
	log, err := h.cfg.Store.Create(ctx, state.Header.Session, snapshots.counting(commits))
	if err != nil {
		return nil, errors.Join(err, closeRunner(runner))
	}
	s := h.newSession(log, state, runner, o)
	s.snapshots = snapshots
	return h.activate(s, o, Created)
}

// reopen attaches to a session that is loaded here, or else loads it. The caller has claimed it.
func (h *Host) reopen(ctx context.Context, id ID, o OpenOptions) (*Session, error) {
	if s := h.loaded(id); s != nil {
		// A session that was just closing has let go of its lease by the time it says so.
		err := s.attach(ctx, o)
		switch {
		case err == nil:
			return s, nil
		case !is[*NotLoadedError](err):
			return nil, err
		}
	}
	log, err := h.cfg.Store.Open(ctx, id)
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	s, err := h.load(ctx, id, log, o)
	if err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return h.activate(s, o, ActivityChanged)
}

// load folds a leased log and stores its recovery. It writes nothing until the log has been read and the open accepted.
func (h *Host) load(ctx context.Context, id ID, log eventlog.Log, o OpenOptions) (*Session, error) {
	began := h.cfg.Clock.Now()
	replayed, err := replayLog(ctx, id, log, withLedger)
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	h.cfg.Observer.Loaded(replayed.events, h.cfg.Clock.Now().Sub(began))
	state, env := replayed.state, h.env()
	env.Ancestors, err = h.ancestorsOf(ctx, state.Header.Parent, state.Header.Call)
	if err != nil {
		return nil, err
	}
	events, err := fold.Recover(state, h.foldOpen(o), env)
	if err != nil {
		return nil, err
	}
	runner, err := h.newRunner(ctx, &state.Header, o)
	if err != nil {
		return nil, err
	}
	commit := commitOf(state, events, env.Now)
	if err := h.append(log, commit, events); err != nil {
		return nil, errors.Join(err, closeRunner(runner))
	}
	h.tellChildren(id, events)
	s := h.newSession(log, state, runner, o)
	s.snapshots = replayed.snapshots
	s.snapshots.grown += len(commit.Payload)
	return s, nil
}

// commitOf encodes events that have just been applied to state.
func commitOf(state *fold.State, events []event.Event, now event.Time) eventlog.Commit {
	var encoder event.Encoder
	for _, e := range events {
		encoder.Add(e)
	}
	return eventlog.Commit{
		First: state.Header.Seq + 1 - event.Seq(len(events)), Count: len(events), Time: now,
		Payload: encoder.Payload(), Listing: listingOf(state),
	}
}

func (h *Host) newSession(log eventlog.Log, state *fold.State, runner Runner, o OpenOptions) *Session {
	s := &Session{
		host: h, id: state.Header.Session, log: log, nonce: uuid.New(), parent: state.Header.Parent,
		unloaded: make(chan struct{}), user: o.user(), state: state,
		runners: runners{current: runner, factory: o.NewRunner, closed: make(chan struct{})},
	}
	s.draftText = func(item ID) string {
		if draft := s.drafts[item]; draft != nil {
			return draft.String()
		}
		return ""
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// activate makes a session one of the host's, announces it, and sets it going.
func (h *Host) activate(s *Session, o OpenOptions, notice NoticeKind) (*Session, error) {
	s.setSummary(s.summarize())
	s.hold(0)
	h.cfg.Observer.Sessions(1)
	// The loop is held back, so that the opener follows the session before any work starts.
	s.looping = true
	s.later(func() { s.follow(o.Follower, o.Attached) })
	launched := make(chan error, 1)
	s.post(task{
		endsBatch: true,
		decide:    s.advance,
		done: func(err error) {
			launched <- err
			// Many sessions are loaded only to be looked at, and should not hold a segment in memory for that.
			if err == nil && !s.state.Working() {
				s.rest()
			}
		},
	})
	if log := s.log.Abilities().Expiring; log != nil {
		log.OnLeaseLost(s.leaseLost)
	}
	s.answerOtherHosts()
	h.register(s)
	h.subscriptions.wake(s.id)
	h.announce(notice, s.summary)
	go s.loop()
	if err := <-launched; err != nil {
		return nil, err
	}
	return s, nil
}

// advance takes whatever steps the state allows with no new input.
func (s *Session) advance(b *batch) { s.add(b, fold.Launch(s.state, b.env)) }

// leaseLost closes the session. Its calls are cancelled at once, since the loop may be waiting for the store.
func (s *Session) leaseLost(cause error) {
	s.later(func() { s.fail(nil, cause) })
	s.cancel()
}

// attach applies a second open to a loaded session. If that is being released, it waits for the end of that.
func (s *Session) attach(ctx context.Context, o OpenOptions) (err error) {
	if s.leaving.Load() {
		select {
		case <-s.unloaded:
			return &NotLoadedError{s.id}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var runner Runner
	if o.NewRunner != nil && !o.forEngine {
		runner, err = s.host.newRunner(ctx, new(s.Summary().Header), o)
		if err != nil {
			return err
		}
	}
	var refusal error
	done := make(chan error, 1)
	s.post(task{
		endsBatch: true,
		decide: func(b *batch) {
			var events []event.Event
			events, refusal = fold.Attach(s.state, s.host.foldOpen(o), b.env)
			s.add(b, events)
		},
		done: func(err error) {
			err = cmp.Or(err, refusal)
			if err == nil {
				s.wantedBy(o.user())
				s.runners.replace(runner, o.NewRunner)
				s.follow(o.Follower, o.Attached)
			}
			done <- err
		},
	})
	if err := <-done; err != nil {
		return errors.Join(err, closeRunner(runner))
	}
	return nil
}

// loadForEngine returns a session that the host itself needs, and loads it if need be. A nil factory is the host's.
func (h *Host) loadForEngine(ctx context.Context, id ID, factory RunnerFactory) (*Session, error) {
	if s := h.loaded(id); s != nil {
		return s, nil
	}
	if !h.Durable() {
		return nil, &NotFoundError{Session: id}
	}
	return h.Resume(ctx, id, OpenOptions{NewRunner: factory, forEngine: true})
}

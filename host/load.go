package host

import (
	"context"
	"errors"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// This file turns a draft or a leased log into a loaded session. The caller has claimed that session.

// canRun reports whether there is a runner to load a session with.
func (h *Host) canRun(o OpenOptions) bool { return o.NewRunner != nil || h.cfg.NewRunner != nil }

// withOwnRunner gives an open that brings no runner the one that its session was created with, if there was one.
func (h *Host) withOwnRunner(id ID, o OpenOptions) OpenOptions {
	if o.NewRunner == nil {
		o.NewRunner = h.sessions.factoryOf(id)
	}
	return o
}

// envToLoad returns the env in which this host would load a session.
func (h *Host) envToLoad(ctx context.Context, session *fold.Header, o OpenOptions) (env fold.Env, err error) {
	env = h.env(o.NewRunner)
	env.StoreFailed = h.setbacks.has(session.Session)
	env.Ancestors, err = h.ancestorsOf(ctx, session.Parent, session.Call)
	return env, err
}

// create stores a new session and loads it. Its runner is built first, so that a failure leaves nothing.
// For a caller by id on a host with no runner, it only stores the session, and returns nil.
func (h *Host) create(ctx context.Context, draft stored.Draft, o OpenOptions) (s *Session, err error) {
	header := &draft.State.Header
	var runner Runner
	loads := h.canRun(o) || o.user == loop.HandleHolder || !h.Durable()
	if loads {
		if err := h.keepRoomForChildren(ctx, header, 1); err != nil {
			return nil, err
		}
		if runner, err = h.newRunner(ctx, header, o.NewRunner); err != nil {
			return nil, err
		}
	}
	w, err := h.source.Create(ctx, header.Session, draft)
	switch {
	case err != nil:
		return nil, errors.Join(err, closeRunner(runner))
	case !loads:
		return nil, w.Close()
	}
	s = h.newSession(w, runner, o)
	return s, h.activate(s, o, Created)
}

// loadAndActivate is load for an open that brings no command.
func (h *Host) loadAndActivate(ctx context.Context, w *stored.Writer, o OpenOptions, env fold.Env) (*Session, error) {
	s, err := h.load(ctx, w, o, env, false)
	if s == nil {
		return nil, err
	}
	return s, h.activate(s, o, ActivityChanged)
}

func (h *Host) newSession(w *stored.Writer, runner Runner, o OpenOptions) *Session {
	s := &Session{
		host: h, id: w.State.Header.Session, parent: w.State.Header.Parent,
		serves:   h.env(o.NewRunner).Holding(w.State).Serves,
		admit:    h.suspects.admitter(w.State.Header.Session),
		answerer: w.Log.Abilities().Answerer,
		runners:  runners{current: runner, factory: o.NewRunner, closed: make(chan struct{})},
	}
	s.loop = loop.New(h.loops, loopOwner{s}, w)
	s.loop.UsedBy(o.user)
	return s
}

// activate makes a session one of the host's, announces it, and sets it going.
func (h *Host) activate(s *Session, o OpenOptions, notice NoticeKind) error {
	summary := s.Summary()
	h.cfg.Observer.Sessions(1)
	h.observePending(&Summary{}, &summary)
	// An opener sees in its first view all that is settled of a turn that was under way, and a queued turn from its start.
	following := loop.Following{Follower: o.Follower, Attached: o.Attached}
	if summary.Turn == (ID{}) {
		s.loop.StartFollowing(following)
		s.loop.TakeUp()
	} else {
		s.loop.TakeUp()
		s.loop.StartFollowing(following)
	}
	h.sessions.add(s)
	if s.answerer != nil {
		s.answerer.HandleRequests(s.answerRelayed)
	}
	h.watcher.Loaded(s.id)
	h.announce(notice, summary)
	h.firstLoad.Do(func() { h.background.Go(h.finishInterruptedErasures) })
	return s.loop.Run()
}

// revive loads a session for no command, if it has work for this host and no other has it. It reports whether it did.
func (h *Host) revive(ctx context.Context, id ID, why fold.Interest, o OpenOptions) (loaded bool, err error) {
	o = h.withOwnRunner(id, o)
	if !h.canRun(o) {
		return false, nil
	}
	err = h.route(ctx, id, errand{
		here: func(*Session) error { return nil },
		stored: func(w *stored.Writer) error {
			env, err := h.envToLoad(ctx, &w.State.Header, o)
			if err != nil || !w.State.NeedsHost(why, env) {
				return errors.Join(err, w.Abandon())
			}
			s, err := h.loadAndActivate(ctx, w, o, env)
			loaded = s != nil
			return err
		},
	})
	return loaded, err
}

package host

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// OpenOptions is what a start, a resume or a fork may state. An open that is
// refused changes nothing and leaves the lease free.
type OpenOptions struct {
	// Command makes a start or a fork safe to retry, and is credited in audit facts. Default: a fresh id.
	Command ID
	Client  event.Client

	// Model, Provider and Settings are host-wins: stated, they replace what is recorded.
	Model    string
	Provider string
	Settings event.Settings

	// Plugins states pinned facts. One that differs from its pin refuses the open.
	Plugins PluginOptions

	// NewRunner replaces the host's. In a session that is already loaded, it takes over from the next call.
	NewRunner RunnerFactory

	// Follower and Attached are given to [Session.Follow] before any work starts.
	Follower Follower
	Attached func(*View)
}

// StartOptions is what a new session may state.
type StartOptions struct {
	OpenOptions
	Session   ID         // default: derived from Command
	Parent    ID         // makes this a child, which inherits the parent's dialect
	Workspace string     // recorded, and handed to the runner
	Mode      event.Mode // default: the host's starting mode
	Labels    Labels     // pinned; to state them at a resume, put Labels.Options() in Plugins
}

func (h *Host) stated(o OpenOptions) fold.Open {
	return fold.Open{
		Command: o.Command, Client: o.Client, Settings: o.Settings,
		Model: event.Model{ID: o.Model, Provider: o.Provider}, DefaultModel: h.cfg.Model,
		Plugins: o.Plugins, HostPlugins: []PluginOptions{h.cfg.Plugins},
	}
}

// Start creates a session and loads it. The session and its pins are stored when Start returns.
func (h *Host) Start(ctx context.Context, o StartOptions) (*Session, error) {
	o.Command = cmp.Or(o.Command, NewID())
	start := fold.Start{Open: h.stated(o.OpenOptions), Session: cmp.Or(o.Session, SessionFor(o.Command)), Parent: o.Parent, Workspace: o.Workspace, Mode: o.Mode}
	start.Plugins = start.Plugins.With(o.Labels.Options())
	if err := cmp.Or(o.Labels.Validate(), start.Validate()); err != nil {
		return nil, err
	}
	return h.makeOnce(ctx, "session/start", start.Session, o.OpenOptions, start.CheckRetry, func() (*Session, error) {
		if o.Parent != (ID{}) {
			parent, err := h.view(ctx, o.Parent)
			if err != nil {
				return nil, err
			}
			inherited := RlmSessionConfig{Dialect: parent.RlmSessionConfig().Dialect}
			start.HostPlugins = append(start.HostPlugins, inherited.Options())
		}
		env := h.env()
		state, events, err := fold.Create(start, env)
		if err != nil {
			return nil, err
		}
		return h.create(ctx, state, o.OpenOptions, func(yield func(eventlog.Commit, error) bool) {
			yield(commitOf(state, events, env.Now), nil)
		})
	})
}

// makeOnce makes a session, or opens it if made says that this very command already did.
func (h *Host) makeOnce(ctx context.Context, method event.Method, id ID, o OpenOptions, made func(*fold.State) error, create func() (*Session, error)) (s *Session, err error) {
	began, replayed := h.cfg.Clock.Now(), false
	defer func() { h.answered(method, replayed, err, began) }()
	release, err := h.claim(ctx, id)
	if err != nil {
		return nil, err
	}
	defer release()

	existing, err := h.view(ctx, id)
	if is[*NotFoundError](err) {
		if s, err = create(); !is[*eventlog.ExistsError](err) {
			return s, err
		}
		existing, err = h.view(ctx, id) // Another process won the race.
	}
	if err == nil {
		err = made(existing.state)
	}
	if err != nil {
		return nil, err
	}
	// The first open's settings took effect once, and may have been changed since.
	replayed, o.Model, o.Provider, o.Settings = true, "", "", event.Settings{}
	return h.reopen(ctx, id, o)
}

func (h *Host) answered(method event.Method, replayed bool, err error, began time.Time) {
	h.cfg.Observer.Answered(method, replayed, err, h.cfg.Clock.Now().Sub(began))
}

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
	return h.adopt(&Session{log: log, state: state, runners: runners{current: runner}, snapshots: snapshots}, o, true)
}

// Resume loads a stored session and takes its lease, or returns it if it is
// loaded here. Loading settles what a crash left and launches queued turns.
func (h *Host) Resume(ctx context.Context, id ID, o OpenOptions) (s *Session, err error) {
	if err := h.requireDurable("resume"); err != nil {
		return nil, err
	}
	began := h.cfg.Clock.Now()
	defer func() { h.answered("session/resume", false, err, began) }()
	release, err := h.claim(ctx, id)
	if err != nil {
		return nil, err
	}
	defer release()
	o.Command = cmp.Or(o.Command, NewID())
	return h.reopen(ctx, id, o)
}

func (h *Host) reopen(ctx context.Context, id ID, o OpenOptions) (*Session, error) {
	if s := h.loaded(id); s != nil {
		// A session that was just closing has let go of its lease by the time it says so.
		if err := s.attach(ctx, o); !is[*NotLoadedError](err) {
			if err != nil {
				return nil, err
			}
			return s, nil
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
	return h.adopt(s, o, false)
}

// load writes nothing until the log has been read and the open accepted.
func (h *Host) load(ctx context.Context, id ID, log eventlog.Log, o OpenOptions) (*Session, error) {
	began := h.cfg.Clock.Now()
	r, err := replayLog(ctx, id, log, withLedger)
	if err != nil {
		return nil, h.reportCorruption(err)
	}
	h.cfg.Observer.Loaded(r.events, h.cfg.Clock.Now().Sub(began))
	env := h.env()
	events, err := fold.Recover(r.state, h.stated(o), env)
	if err != nil {
		return nil, err
	}
	runner, err := h.newRunner(ctx, &r.state.Header, o)
	if err != nil {
		return nil, err
	}
	s := &Session{log: log, state: r.state, runners: runners{current: runner}, snapshots: r.snapshots}
	commit := commitOf(r.state, events, env.Now)
	if err := h.append(log, commit, events); err != nil {
		return nil, errors.Join(err, closeRunner(runner))
	}
	s.snapshots.grown += len(commit.Payload)
	return s, nil
}

// commitOf encodes events that have just been applied to state.
func commitOf(state *fold.State, events []event.Event, now event.Time) eventlog.Commit {
	var encoder event.Encoder
	for _, e := range events {
		encoder.Add(e)
	}
	return eventlog.Commit{First: state.Header.Seq + 1 - event.Seq(len(events)), Count: len(events), Time: now, Payload: encoder.Payload(), Listing: listingOf(state)}
}

// append stores a commit. It takes no context: once decided, a commit is not abandoned half way.
func (h *Host) append(log eventlog.Log, commit eventlog.Commit, events []event.Event) error {
	if err := log.Append(context.Background(), commit); err != nil {
		h.cfg.Observer.AppendFailed()
		return err
	}
	h.cfg.Observer.Committed(commit.Count, len(commit.Payload))
	for _, e := range events {
		if ended, ok := e.(*event.TurnEnded); ok {
			h.cfg.Observer.TurnEnded(ended.Terminal)
		}
	}
	return nil
}

// adopt makes a session that has a log, a state and a runner one of the host's, and sets it going.
func (h *Host) adopt(s *Session, o OpenOptions, created bool) (*Session, error) {
	s.host, s.id = h, s.state.Header.Session
	s.setSummary(s.summarize())
	s.hold()
	h.cfg.Observer.Sessions(1)
	// The loop is held back so that these tasks are its first.
	s.draining = true
	s.post(task{endsBatch: true, done: func(error) { s.follow(o.Follower, o.Attached) }})
	ready := make(chan error, 1)
	s.post(task{endsBatch: true, decide: func(b *batch) { s.add(b, fold.Launch(s.state, b.env)) }, done: func(err error) {
		ready <- err
		// Many sessions are loaded only to be looked at, and should not hold a segment in memory for that.
		if err == nil && !s.state.Working() {
			s.rest()
		}
	}})
	h.mu.Lock()
	h.sessions[s.id] = s
	h.mu.Unlock()
	h.subscriptions.wake(s.id)
	if created {
		h.announce(Created, s.summary)
	} else {
		h.announce(ActivityChanged, s.summary)
	}
	go s.drain()
	if err := <-ready; err != nil {
		return nil, err
	}
	return s, nil
}

// attach applies a second open to a loaded session.
func (s *Session) attach(ctx context.Context, o OpenOptions) (err error) {
	var runner Runner
	if o.NewRunner != nil {
		if runner, err = s.host.newRunner(ctx, new(s.Summary().Header), o); err != nil {
			return err
		}
	}
	var refusal error
	done := make(chan error, 1)
	s.post(task{
		endsBatch: true,
		decide: func(b *batch) {
			events, err := fold.Attach(s.state, s.host.stated(o), b.env)
			s.add(b, events)
			refusal = err
		},
		done: func(err error) {
			if err = cmp.Or(err, refusal); err == nil {
				s.runners.replace(runner)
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

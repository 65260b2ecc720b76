package host

import (
	"cmp"
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// OpenOptions is what a start, a resume or a fork may state. An open that is
// refused changes nothing and leaves the lease free.
type OpenOptions struct {
	// Command makes a start or a fork safe to retry, and is credited in audit facts. Default: a fresh id.
	Command ID
	Client  event.Client

	// Model, Provider and Settings replace what is recorded, where they are stated.
	Model    string
	Provider string
	Settings event.Settings

	// Plugins states pinned facts. One that differs from its pin refuses the open.
	Plugins PluginOptions

	// NewRunner replaces the host's. In a session that is already loaded, it takes over from the next call.
	// One that comes with [Host.Create] is used at each load, for as long as this host lives.
	NewRunner RunnerFactory

	// Follower and Attached are given to [Session.Follow] before any work starts.
	Follower Follower
	Attached func(*View)

	user       loop.User // default: the holder of a handle
	onlyVisits bool      // the opener has a command that is no reason to load the session
	forParent  bool      // the opener is the job of the parent's call
	forCommit  bool      // a child's commit waits for the opener's command, and a drain for that commit
}

// StartOptions is what a new session may state.
type StartOptions struct {
	OpenOptions
	Session   ID         // default: derived from Command
	Workspace string     // recorded, and handed to the runner
	Mode      event.Mode // default: the host's starting mode
	Labels    Labels     // pinned; to state them at a resume, put Labels.Options() in Plugins

	// Parent makes this a child. It inherits the parent's dialect, labels and pool, its mode
	// is never above the parent's present one, and it is deleted with the parent.
	Parent ID
}

// foldOpen combines what an open states with what the host states at every open.
func (h *Host) foldOpen(o OpenOptions) fold.Open {
	return fold.Open{
		Command: o.Command, Client: o.Client, Settings: o.Settings,
		Model: event.Model{ID: o.Model, Provider: o.Provider}, DefaultModel: h.cfg.Model, DefaultPrompt: h.cfg.Prompt,
		Plugins: o.Plugins, HostPlugins: []PluginOptions{h.cfg.Plugins},
	}
}

// Start creates a session and loads it. The session and its pins are stored when Start
// returns. The same Command again opens the session that it made.
func (h *Host) Start(ctx context.Context, o StartOptions) (*Session, error) {
	start, open, err := h.startOf(o)
	if err != nil {
		return nil, err
	}
	return h.start(ctx, start, open, start.CheckRetry)
}

// Create is [Host.Start] for a caller that works by id. It returns the session's id, and since nobody holds a handle, the
// session unloads when it is idle. Repeating it under the same Command is safe, wherever the session is by then, and starts nothing.
//
// A repeat may state another model, workspace, mode or settings, as after a deploy, and the session keeps its own.
// Its Parent and its pins must agree with the session's. Pins that the session lacks are added.
func (h *Host) Create(ctx context.Context, o StartOptions) (ID, error) {
	o.user = loop.CallerByID
	start, open, err := h.startOf(o)
	if err != nil {
		return ID{}, err
	}
	var newPins bool
	_, err = h.start(ctx, start, open, func(found *fold.State) (err error) {
		newPins, err = start.CheckKey(found)
		return err
	})
	if err != nil {
		return ID{}, err
	}
	if o.NewRunner != nil && h.Durable() {
		h.sessions.setFactory(start.Session, o.NewRunner)
	}
	if newPins {
		if _, err := h.Submit(ctx, start.Session, NewID(), fold.SetFactsIfUnset{Plugins: open.Plugins}); err != nil {
			return ID{}, err
		}
	}
	return start.Session, nil
}

func (h *Host) startOf(o StartOptions) (fold.Start, OpenOptions, error) {
	o.Command = cmp.Or(o.Command, NewID())
	o.Plugins = o.Plugins.With(o.Labels.Options())
	start := fold.Start{
		Open: h.foldOpen(o.OpenOptions), Session: cmp.Or(o.Session, SessionFor(o.Command)),
		Parent: o.Parent, Workspace: o.Workspace, Mode: o.Mode,
	}
	return start, o.OpenOptions, cmp.Or(o.Labels.Validate(), start.Validate())
}

// start makes a session, or finds one that checkRetry accepts. For a caller that takes no handle, it may return none.
func (h *Host) start(ctx context.Context, start fold.Start, o OpenOptions, checkRetry func(*fold.State) error) (*Session, error) {
	return h.makeOnce(ctx, "session/start", start.Session, o, checkRetry, func() (*Session, error) {
		if start.Parent == (ID{}) {
			return h.createStarted(ctx, start, nil, o)
		}
		return h.createChild(ctx, start, o)
	})
}

func (h *Host) createStarted(ctx context.Context, start fold.Start, parent *fold.Header, o OpenOptions) (*Session, error) {
	env, err := h.envToLoad(ctx, &fold.Header{Parent: start.Parent, Call: start.Call}, o)
	if err != nil {
		return nil, err
	}
	state, events, err := fold.Create(start, parent, env)
	if err != nil {
		return nil, err
	}
	return h.create(ctx, stored.NewDraft(state, events, env.Now), o)
}

// createChild leaves no child behind if the parent is erased meanwhile. An erasure on this host waits for the
// birth. One on another host either finds the child, or has fenced the parent by the time that is looked at again.
func (h *Host) createChild(ctx context.Context, start fold.Start, o OpenOptions) (s *Session, err error) {
	err = h.sessions.whileClaimed(ctx, birthsClaim(start.Parent), func() error {
		parent, err := h.currentView(ctx, start.Parent)
		if err != nil {
			return err
		}
		s, err = h.createStarted(ctx, start, &parent.Header, o)
		if _, lookupErr := h.cfg.Store.Leased(context.WithoutCancel(ctx), start.Parent); is[*NotFoundError](lookupErr) {
			h.background.Go(func() { _ = h.Erase(h.lifetime, start.Session) })
			return lookupErr
		}
		return err
	})
	return s, err
}

// Resume loads a stored session and takes its lease, or returns it if it is loaded here. Loading settles what a crash left,
// carries a continuing turn on, and launches queued turns. So while another named pool has unfinished work in it, the error is a [*PoolError].
func (h *Host) Resume(ctx context.Context, id ID, o OpenOptions) (*Session, error) {
	if err := h.requireDurable("resume"); err != nil {
		return nil, err
	}
	return h.observedOpen(ctx, "session/resume", o, func() (*Session, bool, error) {
		s, err := h.reopen(ctx, id, o)
		return s, false, err
	})
}

// reopen attaches to a session that is loaded here, or else loads it.
func (h *Host) reopen(ctx context.Context, id ID, o OpenOptions) (s *Session, err error) {
	o.Command = cmp.Or(o.Command, NewID())
	err = h.route(ctx, id, errand{
		here: func(loaded *Session) error {
			if h.Closing() {
				return ErrClosed
			}
			s = loaded
			return s.attach(ctx, o)
		},
		stored: func(w *stored.Writer) error {
			o := h.withOwnRunner(id, o)
			env, err := h.envToLoad(ctx, &w.State.Header, o)
			if err != nil {
				return errors.Join(err, w.Abandon())
			}
			s, err = h.loadAndActivate(ctx, w, o, env)
			return err
		},
	})
	return s, err
}

// observedOpen calls open, and reports how that went to the observer. If ctx ends first, an open that is already
// writing goes on without its caller, and its session then unloads as one that nobody holds.
func (h *Host) observedOpen(ctx context.Context, method event.Method, o OpenOptions, open func() (s *Session, replayed bool, err error)) (*Session, error) {
	began := h.cfg.Clock.Now()
	return detached(ctx, func() (*Session, error) {
		s, replayed, err := open()
		h.observeAnswer(method, replayed, err, began)
		if err != nil {
			return nil, err
		}
		return s, nil
	}, func(s *Session) {
		if s != nil {
			s.loop.AbandonedBy(o.user, o.Follower)
		}
	})
}

// makeOnce makes a session, or opens it if checkRetry says that this very command already made it.
func (h *Host) makeOnce(ctx context.Context, method event.Method, id ID, o OpenOptions, checkRetry func(*fold.State) error, create func() (*Session, error)) (*Session, error) {
	return h.observedOpen(ctx, method, o, func() (s *Session, replayed bool, err error) {
		var existing *View
		err = h.sessions.whileClaimed(ctx, id, func() (err error) {
			if existing, err = h.currentView(ctx, id); !is[*NotFoundError](err) {
				return err
			}
			if s, err = create(); is[*eventlog.ExistsError](err) {
				existing, err = h.currentView(ctx, id) // Another process won the race.
			}
			return err
		})
		if err != nil || existing == nil {
			return s, false, err
		}
		if err := checkRetry(stored.StateOf(existing)); err != nil {
			return nil, false, err
		}
		// The first open's settings took effect once, and may have been changed since.
		again := o
		again.Model, again.Provider, again.Settings = "", "", event.Settings{}
		if o.user == loop.HandleHolder || existing.Status != projections.NotLoaded && o.NewRunner != nil {
			s, err = h.reopen(ctx, id, again)
			return s, true, err
		}
		return nil, true, cmp.Or(h.sender(o).CheckPins(stored.StateOf(existing), o.Command), h.confirmReads(ctx))
	})
}

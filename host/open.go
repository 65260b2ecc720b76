package host

import (
	"cmp"
	"context"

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

	// Model, Provider and Settings replace what is recorded, where they are stated.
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

	// forEngine and byID say that the opener keeps no handle.
	forEngine, byID bool
}

func (o OpenOptions) user() sessionUser {
	switch {
	case o.forEngine:
		return engineOnly
	case o.byID:
		return callerByID
	}
	return handleHolder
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
	if err := o.Labels.Validate(); err != nil {
		return nil, err
	}
	o.Command = cmp.Or(o.Command, NewID())
	o.Plugins = o.Plugins.With(o.Labels.Options())
	start := fold.Start{
		Open: h.foldOpen(o.OpenOptions), Session: cmp.Or(o.Session, SessionFor(o.Command)),
		Parent: o.Parent, Workspace: o.Workspace, Mode: o.Mode,
	}
	return h.start(ctx, start, o.OpenOptions)
}

func (h *Host) start(ctx context.Context, start fold.Start, o OpenOptions) (*Session, error) {
	if err := start.Validate(); err != nil {
		return nil, err
	}
	return h.makeOnce(ctx, "session/start", start.Session, o, start.CheckRetry, func() (*Session, error) {
		env := h.env()
		var parent *fold.Header
		if start.Parent != (ID{}) {
			view, err := h.currentView(ctx, start.Parent)
			if err != nil {
				return nil, err
			}
			parent = &view.Header
			env.Ancestors, err = h.ancestorsOf(ctx, start.Parent, start.Call)
			if err != nil {
				return nil, err
			}
		}
		state, events, err := fold.Create(start, parent, env)
		if err != nil {
			return nil, err
		}
		return h.create(ctx, state, o, func(yield func(eventlog.Commit, error) bool) {
			yield(commitOf(state, events, env.Now), nil)
		})
	})
}

// Resume loads a stored session and takes its lease, or returns it if it is loaded here.
// Loading settles what a crash left, carries a continuing turn on, and launches queued turns.
func (h *Host) Resume(ctx context.Context, id ID, o OpenOptions) (*Session, error) {
	if err := h.requireDurable("resume"); err != nil {
		return nil, err
	}
	o.Command = cmp.Or(o.Command, NewID())
	return h.openClaimed(ctx, "session/resume", id, o, func() (*Session, bool, error) {
		s, err := h.reopen(ctx, id, o)
		return s, false, err
	})
}

// openClaimed calls open with the session claimed, and reports how that went to the observer.
// If ctx ends first, an open that is already writing goes on without its caller.
func (h *Host) openClaimed(ctx context.Context, method event.Method, id ID, o OpenOptions, open func() (s *Session, replayed bool, err error)) (*Session, error) {
	began := h.cfg.Clock.Now()
	release, err := h.claim(ctx, id)
	if err != nil {
		h.observeAnswer(method, false, err, began)
		return nil, err
	}
	return detached(ctx, func() (*Session, error) {
		defer release()
		s, replayed, err := open()
		h.observeAnswer(method, replayed, err, began)
		return s, err
	}, func(s *Session) { s.Unfollow(o.Follower) })
}

// makeOnce makes a session, or opens it if checkRetry says that this very command already made it.
func (h *Host) makeOnce(ctx context.Context, method event.Method, id ID, o OpenOptions, checkRetry func(*fold.State) error, create func() (*Session, error)) (*Session, error) {
	return h.openClaimed(ctx, method, id, o, func() (*Session, bool, error) {
		existing, err := h.currentView(ctx, id)
		if is[*NotFoundError](err) {
			s, createErr := create()
			if !is[*eventlog.ExistsError](createErr) {
				return s, false, createErr
			}
			existing, err = h.currentView(ctx, id) // Another process won the race.
		}
		if err == nil {
			err = checkRetry(existing.state)
		}
		if err != nil {
			return nil, false, err
		}
		// The first open's settings took effect once, and may have been changed since.
		again := o
		again.Model, again.Provider, again.Settings = "", "", event.Settings{}
		s, err := h.reopen(ctx, id, again)
		return s, true, err
	})
}

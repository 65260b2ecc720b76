package agui

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// thread is a caller's session. Its id derives from the caller's labels and the
// threadId, so callers who choose the same threadId still have different sessions.
type thread struct {
	host    *host.Host
	labels  host.Labels
	start   host.ID // the command that makes the session
	session host.ID
}

// thread derives the ids of a caller's thread. Stored sessions are found by those ids, so their derivation must never change.

func (s *handler) thread(caller host.Labels, threadID string) thread {
	parts := []string{threadID}
	for _, key := range slices.Sorted(maps.Keys(caller)) {
		parts = append(parts, key, caller[key])
	}
	start := host.CommandID("agui thread", parts...)
	return thread{host: s.host, labels: caller, start: start, session: host.SessionFor(start)}
}

// runCommand returns the id of a run's command. A run that has a prompt starts the turn of that id.
func (t thread) runCommand(runID string) host.ID {
	return host.CommandID("agui run", t.session.String(), runID)
}

// view returns the session as it is now. One that was made under its id in some other way, without the caller's labels, is not the caller's.
func (t thread) view(ctx context.Context) (*host.View, error) {
	view, err := t.host.View(ctx, t.session)
	if err != nil {
		return nil, err
	}
	recorded := view.Labels()
	for key, value := range t.labels {
		if pinned, found := recorded[key]; !found || pinned != value {
			return nil, &host.NotFoundError{Session: t.session}
		}
	}
	return view, nil
}

// viewOrCreate is view, for a thread that may be new.
func (t thread) viewOrCreate(ctx context.Context) (*host.View, error) {
	view, err := t.view(ctx)
	if !is[*host.NotFoundError](err) {
		return view, err
	}
	open := host.OpenOptions{Command: t.start, Client: event.Client{Name: "ag-ui"}}
	if _, err := t.host.Create(ctx, host.StartOptions{OpenOptions: open, Labels: t.labels}); err != nil {
		return nil, err
	}
	return t.view(ctx)
}

func (s *handler) eraseThread(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	t := s.thread(caller, r.PathValue("thread"))
	// A damaged session cannot show its labels, and its caller must still be able to erase it.
	if _, err := t.view(r.Context()); err != nil && !is[*host.CorruptError](err) {
		return err
	}
	if err := s.host.Erase(context.WithoutCancel(r.Context()), t.session); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *handler) cancelTurn(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	t := s.thread(caller, r.PathValue("thread"))
	view, err := t.view(r.Context())
	if err != nil {
		return err
	}
	cancelled := false
	if running := view.Running(); running != nil {
		// A rejection means that the turn has ended meanwhile.
		_, err := s.host.Submit(r.Context(), t.session, host.NewID(), host.Cancel{Turn: running.ID})
		if err != nil && !is[*host.Rejection](err) {
			return err
		}
		cancelled = err == nil
	}
	writeJSON(w, http.StatusOK, map[string]bool{"cancelled": cancelled})
	return nil
}

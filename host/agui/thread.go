package agui

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// thread is a caller's session. Its id derives from the caller's labels and the
// threadId, so callers who choose the same threadId still have different sessions.
type thread struct {
	host    *host.Host
	id      string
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
	return thread{host: s.host, id: threadID, labels: caller, start: start, session: host.SessionFor(start)}
}

// commandID returns the id that stands for something of this thread's.
func (t thread) commandID(kind string, names ...string) host.ID {
	return host.CommandID(kind, append([]string{t.session.String()}, names...)...)
}

func (t thread) submit(ctx context.Context, id host.ID, command host.Command) (host.Ack, error) {
	return t.host.Submit(ctx, t.session, id, command)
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

// create makes the thread's session. It fails with errMovedOn if another request has begun a turn there.
func (t thread) create(ctx context.Context) (*host.View, error) {
	open := host.OpenOptions{Command: t.start, Client: event.Client{Name: "ag-ui"}, Plugins: fold.ThreadOptions(t.id)}
	if _, err := t.host.Create(ctx, host.StartOptions{OpenOptions: open, Labels: t.labels}); err != nil {
		return nil, err
	}
	view, err := t.view(ctx)
	if err == nil && (view.Items() > 0 || len(view.Queue()) > 0) {
		return nil, errMovedOn
	}
	return view, err
}

// recordID stores the thread's id with a session that 0.2.0 made, so that it can be listed.
func (t thread) recordID(ctx context.Context, view *host.View) error {
	if view.ThreadID() != "" {
		return nil
	}
	_, err := t.submit(ctx, t.commandID("agui thread id"), host.SetFactsIfUnset{Plugins: fold.ThreadOptions(t.id)})
	return err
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
	// The queued turns go first, or the running one's end would start them.
	var turns []host.ID
	for _, queued := range slices.Backward(view.Queue()) {
		turns = append(turns, queued.ID)
	}
	if running := view.Running(); running != nil {
		turns = append(turns, running.ID)
	}
	cancelled := false
	for _, turn := range turns {
		// A rejection means that the turn has ended meanwhile.
		_, err := t.submit(context.WithoutCancel(r.Context()), host.NewID(), host.Withdraw{Turn: turn})
		if err != nil && !is[*host.Rejection](err) {
			return err
		}
		cancelled = cancelled || err == nil
	}
	writeJSON(w, http.StatusOK, map[string]bool{"cancelled": cancelled})
	return nil
}

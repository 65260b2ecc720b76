package inspect

import (
	"log/slog"
	"maps"
	"net/http"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// visit is one request of a known viewer. It reaches sessions only through view and find, which hold it to the viewer's labels.
type visit struct {
	*http.Request
	w      http.ResponseWriter
	host   *host.Host
	logger *slog.Logger
	viewer Viewer
	now    event.Time
}

// root returns the inspector's first page, relative to the one that was asked for.
func (v *visit) root() string {
	return "./" + strings.Repeat("../", max(0, strings.Count(v.URL.EscapedPath(), "/")-1))
}

// inSession gives serve the session that the path names.
func inSession(serve func(*visit, *host.View) error) func(*visit) error {
	return func(v *visit) error {
		id, err := host.ParseID(v.PathValue("session"))
		if err != nil {
			return errNoSession
		}
		view, err := v.view(id)
		if err != nil {
			return err
		}
		return serve(v, view)
	}
}

// view returns a session. One that the viewer may not see cannot be told from one that does not exist, even if it is damaged.
func (v *visit) view(id host.ID) (*host.View, error) {
	view, err := v.host.View(v.Context(), id)
	switch {
	case err == nil && v.viewer.sees(&view.Summary):
		return view, nil
	case err == nil, adapter.Classify(err).Class == adapter.SessionNotFound:
		return nil, errNoSession
	case len(v.viewer.Labels) == 0:
		return nil, err
	}
	listed, findErr := v.find(host.Query{ShortID: id.String(), Limit: 1})
	switch {
	case findErr != nil:
		return nil, findErr
	case len(listed.Sessions)+len(listed.Unreadable) == 0:
		return nil, errNoSession
	}
	return nil, err
}

// find returns the sessions that match a query, and that the viewer may see.
func (v *visit) find(query host.Query) (host.Page, error) {
	labels := host.Labels{}
	maps.Copy(labels, query.Labels)
	for key, value := range v.viewer.Labels {
		if asked, has := labels[key]; has && asked != value {
			return host.Page{}, nil
		}
		labels[key] = value
	}
	query.Labels = labels
	page, err := v.host.Find(v.Context(), query)
	unreadable := page.Unreadable
	page.Unreadable = nil
	for _, session := range unreadable {
		if session.Selected || len(v.viewer.Labels) == 0 {
			page.Unreadable = append(page.Unreadable, session)
		}
	}
	return page, err
}

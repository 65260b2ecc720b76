package inspect

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/refold/refold/host"
)

const (
	sessionsPerPage = 50
	// searchLimit is how long a search for text may read logs.
	searchLimit = 20 * time.Second
)

type sessionList struct {
	Filter filter
	host.Page
	First, Older string // addresses of other pages
}

// filter is the form above the list, as it was typed.
type filter struct {
	Text, Status, Since, Until string
	Labels                     []string
	Errors                     map[string]string // by field
}

// Statuses returns the choices of the status field.
func (filter) Statuses() []string {
	return []string{"running", "waiting", "stranded", "failed", "unknown", "idle"}
}

// IsSet reports whether the filter leaves any session out.
func (f filter) IsSet() bool { return f.Text+f.Status+f.Since+f.Until != "" || len(f.Labels) > 0 }

func showSessions(v *visit) error {
	field := func(name string) string { return strings.TrimSpace(v.FormValue(name)) }
	f := filter{Text: field("q"), Status: field("status"), Since: field("since"), Until: field("until"), Errors: map[string]string{}}
	for _, label := range v.Form["label"] {
		if label = strings.TrimSpace(label); label != "" {
			f.Labels = append(f.Labels, label)
		}
	}
	if id, err := host.ParseID(f.Text); err == nil {
		if _, err := v.view(id); !errors.Is(err, errNoSession) {
			redirect(v.w, v.root()+"sessions/"+id.String())
			return nil
		}
	}
	list := sessionList{Filter: f}
	shown := page{template: "sessions", Title: "Sessions", Section: "sessions", Content: &list}
	query := f.query(v.now.Time())
	query.Limit, query.After = sessionsPerPage, v.FormValue("after")
	if len(f.Errors) == 0 {
		var err error
		list.Page, err = v.search(query, f.Text)
		switch invalid, isInvalid := errors.AsType[*host.InvalidError](err); {
		case errors.Is(err, context.DeadlineExceeded):
			f.Errors["q"] = "Searching this many sessions takes too long. Add a label, a status or a time."
		case isInvalid && f.Text != "":
			f.Errors["q"] = sentence(invalid.Error())
		case err != nil:
			return err
		}
	}
	switch {
	case len(f.Errors) > 0:
		shown.status = http.StatusBadRequest
	case f.Text == "": // A search for text reads whole logs, so it is not repeated.
		shown.Source, shown.Refresh = v.self(), refreshBusy
	}
	if query.After != "" {
		list.First = v.selfWith("after", "")
	}
	if list.Next != "" {
		list.Older = v.selfWith("after", list.Next)
	}
	return v.show(shown)
}

// search finds the sessions whose ids begin or end with text, or if there are none, those that hold it.
func (v *visit) search(query host.Query, text string) (host.Page, error) {
	const shortestID = 6
	if len(text) >= shortestID && strings.Trim(text, "0123456789abcdefABCDEF-") == "" {
		byID := query
		byID.ShortID = text
		if found, err := v.find(byID); err != nil || len(found.Sessions) > 0 {
			return found, err
		}
	}
	if text == "" {
		return v.find(query)
	}
	ctx, cancel := context.WithTimeout(v.Context(), searchLimit)
	defer cancel()
	hurried := *v
	hurried.Request, query.Text = v.WithContext(ctx), text
	return hurried.find(query)
}

// query returns all of the filter but its text, and notes the fields that are wrong.
func (f filter) query(now time.Time) host.Query {
	query := host.Query{Labels: host.Labels{}, UpdatedAfter: f.readTime("since", f.Since, now), UpdatedBefore: f.readTime("until", f.Until, now)}
	if !query.UpdatedBefore.IsZero() && !query.UpdatedBefore.After(query.UpdatedAfter) {
		f.Errors["until"] = "This must be later than Since."
	}
	switch phase := host.Phase(strings.ToLower(f.Status)); phase {
	case "", host.PhaseRunning, host.PhaseWaiting, host.PhaseStranded, host.PhaseFailed, host.PhaseIdle:
		query.Phase = phase
	case "unknown":
		query.Unknown = true
	default:
		f.Errors["status"] = strconv.Quote(f.Status) + " is no status. Choose one from the list."
	}
	for _, label := range f.Labels {
		key, value, hasValue := strings.Cut(label, "=")
		earlier, isRepeated := query.Labels[key]
		switch {
		case !hasValue:
			f.Errors["label"] = "Write a label as key=value, such as tenant=north."
		case isRepeated && earlier != value:
			f.Errors["label"] = "A session has one value for each key. Remove one of these."
		}
		query.Labels[key] = value
	}
	if err := query.Labels.Validate(); err != nil {
		f.Errors["label"] = sentence(err.Error())
	}
	return query
}

// readTime reads how long ago something was, or its date and time.
func (f filter) readTime(field, text string, now time.Time) time.Time {
	if text == "" {
		return time.Time{}
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.AddDate(0, 0, -int(days))
	}
	if distance, err := time.ParseDuration(text); err == nil && distance >= 0 {
		return now.Add(-distance)
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if at, err := time.Parse(layout, strings.TrimSuffix(text, " UTC")); err == nil {
			return at
		}
	}
	f.Errors[field] = "Write 30m, 2h or 7d, or a time in UTC such as 2027-01-31 14:00."
	return time.Time{}
}

// Package inspect serves web pages that show what each agent did, and what needs a person.
//
// The pages need no build step, and fetch nothing from elsewhere. Looking writes nothing to the store and
// loads no session. The host needs no runner, so the inspector can be a program of its own.
package inspect

import (
	"cmp"
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// Config builds the inspector.
type Config struct {
	// Viewer says who has sent a request. It is required, and is asked at every request.
	// Its error refuses the request with 401, and is shown to the sender.
	Viewer func(*http.Request) (Viewer, error)

	Logger *slog.Logger // default: slog.Default()
}

// Viewer is a person who uses the inspector.
type Viewer struct {
	// Name is logged with what they decide. One who may act must have it.
	Name string
	// Labels limit them to the sessions that have all of these. With none, they see every session.
	Labels host.Labels
	// MayAct lets them approve, reject, answer, resolve, retry, cancel, fork and export.
	MayAct bool
}

// sees reports whether a session is within the viewer's labels.
func (v Viewer) sees(session *host.Summary) bool {
	labels := session.Labels()
	for key, want := range v.Labels {
		if value, has := labels[key]; !has || value != want {
			return false
		}
	}
	return true
}

//go:embed static/inspect.css static/inspect.js static/icon.svg
var static embed.FS

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'self'; frame-ancestors 'none'"

type inspector struct {
	host    *host.Host
	cfg     Config
	routes  *http.ServeMux
	origins http.CrossOriginProtection
}

// New returns the inspector of a host's sessions. Its links are relative, so it can be mounted under any prefix:
//
//	mux.Handle("/inspect/", http.StripPrefix("/inspect", inspector))
func New(h *host.Host, cfg Config) (http.Handler, error) {
	if cfg.Viewer == nil {
		return nil, errors.New("the inspector needs Config.Viewer, to know who may see and do what")
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	i := &inspector{host: h, cfg: cfg, routes: http.NewServeMux()}
	i.routes.Handle("GET /static/{file}", http.FileServerFS(static))
	for pattern, serve := range map[string]func(*visit) error{
		"GET /{$}":                       showInbox,
		"GET /activity":                  showActivity,
		"GET /sessions":                  showSessions,
		"GET /sessions/{session}":        inSession(showSession),
		"GET /sessions/{session}/stream": inSession(streamSession),
		"GET /sessions/{session}/export": inSession(exportSession),

		"GET /sessions/{session}/turns/{turn}/steps/{step}":   inSession(showStep),
		"GET /sessions/{session}/events":                      inSession(showEvents),
		"GET /sessions/{session}/events/{seq}":                inRecord(sendEvent),
		"GET /sessions/{session}/events/{seq}/text":           inRecord(sendText),
		"GET /sessions/{session}/events/{seq}/images/{image}": inRecord(sendImage),

		"POST /sessions/{session}/approve": acting(approve),
		"POST /sessions/{session}/reject":  acting(reject),
		"POST /sessions/{session}/answer":  acting(answer),
		"POST /sessions/{session}/decline": acting(decline),
		"POST /sessions/{session}/resolve": acting(resolve),
		"POST /sessions/{session}/retry":   acting(retry),
		"POST /sessions/{session}/cancel":  acting(cancel),
		"POST /sessions/{session}/fork":    acting(fork),

		"GET /": func(*visit) error { return errNoPage },
	} {
		i.routes.Handle(pattern, i.admit(serve))
	}
	return i, nil
}

func (i *inspector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	if r.URL.Path == "" { // It is the prefix, without the slash that relative links need.
		prefix, _, _ := strings.Cut(r.RequestURI, "?")
		redirect(w, "./"+path.Base(prefix)+"/")
		return
	}
	i.routes.ServeHTTP(w, r)
}

// redirect leaves a relative address for the browser to resolve, since only that knows the prefix.
func redirect(w http.ResponseWriter, address string) {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
}

// admit finds out who is asking, has serve answer them, and explains its failure.
func (i *inspector) admit(serve func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Request: r, w: w, host: i.host, logger: i.cfg.Logger, now: event.At(time.Now())}
		viewer, err := i.cfg.Viewer(r)
		switch {
		case err != nil:
			err = &problem{Status: http.StatusUnauthorized, Title: "You are not signed in", Advice: sentence(err.Error())}
		case viewer.MayAct && viewer.Name == "":
			err = errors.New("the inspector's Config.Viewer lets somebody act, and gives them no name")
		case i.origins.Check(r) != nil:
			err = &problem{Status: http.StatusForbidden, Title: "Another site sent this", Advice: "Nothing was done. Use the inspector's own pages."}
		default:
			v.viewer = viewer
			err = serve(v)
		}
		if err != nil && r.Context().Err() == nil {
			v.showProblem(err)
		}
	}
}

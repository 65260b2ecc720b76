// Package agui serves a host's sessions to web front ends, over AG-UI 1.0.
//
//	POST   /agui                    start a run, or rejoin it
//	GET    /agui                    the caller's threads
//	GET    /agui/{threadId}         the thread's messages and open interrupts
//	DELETE /agui/{threadId}         erase the thread
//	POST   /agui/{threadId}/cancel  stop its turn
//	GET    /healthz                 200, or 503 while the host drains or cannot write
//
// A thread is a session, and a run is the part of a turn up to its end or its
// next interrupt. The handler keeps no state, so any replica serves any request.
// docs/agui.md describes the requests and events.
package agui

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// Config builds a handler. Only Labels is required.
type Config struct {
	// Labels authenticates a request, and returns the labels of its caller. Sessions
	// are made under those labels, and only a caller with exactly the same ones can
	// reach them. An error refuses the request with 401, and the caller sees its text.
	Labels func(*http.Request) (host.Labels, error)

	// Approver says whether a request may decide an approval in its own thread, and
	// gives the name to log with the decision. Default: it may, and no name is logged.
	Approver func(*http.Request) (name string, allowed bool)

	// AllowedOrigins are those of the pages that may call the handler, such as
	// "https://app.example.com". A request with any other Origin is refused with 403.
	AllowedOrigins []string

	// Logger hears of faults of the host, which callers are not shown. Default: the host's.
	Logger *slog.Logger
}

// BearerToken returns a [Config.Labels] for callers that all have one token, and so share their threads.
func BearerToken(token string) func(*http.Request) (host.Labels, error) {
	want := sha256.Sum256([]byte(token))
	return func(r *http.Request) (host.Labels, error) {
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		// Digests have one length, so the time of the comparison says nothing of the token's.
		got := sha256.Sum256([]byte(strings.TrimSpace(given)))
		if token == "" || !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			return nil, errors.New("send this server's token in the header Authorization: Bearer TOKEN")
		}
		return nil, nil
	}
}

type handler struct {
	host    *host.Host
	cfg     Config
	origins originSet
	mux     *http.ServeMux
	streams openStreams
}

// New returns the handler of all the routes. To serve them under a prefix, wrap it in [http.StripPrefix].
func New(h *host.Host, cfg Config) (http.Handler, error) {
	if cfg.Labels == nil {
		return nil, errors.New("agui.Config needs Labels, which says who a request is from")
	}
	origins, err := newOriginSet(cfg.AllowedOrigins)
	if err != nil {
		return nil, err
	}
	if cfg.Approver == nil {
		cfg.Approver = func(*http.Request) (string, bool) { return "", true }
	}
	cfg.Logger = cmp.Or(cfg.Logger, h.Logger())

	s := &handler{host: h, cfg: cfg, origins: origins, mux: http.NewServeMux()}
	s.mux.Handle("POST /agui", s.authenticated(s.serveRun))
	s.mux.Handle("GET /agui", s.authenticated(s.listThreads))
	s.mux.Handle("GET /agui/{thread}", s.authenticated(s.serveThread))
	s.mux.Handle("DELETE /agui/{thread}", s.authenticated(s.eraseThread))
	s.mux.Handle("POST /agui/{thread}/cancel", s.authenticated(s.cancelTurn))
	s.mux.HandleFunc("GET /healthz", s.serveHealth)
	return s, nil
}

func (s *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setBodyDeadline(w, r)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if err := s.origins.admit(w, r); err != nil {
		s.refuseAndClose(w, err)
		return
	}
	if isPreflight(r) {
		answerPreflight(w, r)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// route serves a caller's request. It returns an error only if it has written nothing.
type route func(w http.ResponseWriter, r *http.Request, caller host.Labels) error

func (s *handler) authenticated(serve route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		caller, err := s.cfg.Labels(r)
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.refuseAndClose(w, refuse(http.StatusUnauthorized, "%v", err))
			return
		}
		if span := r.Header.Get("traceparent"); span != "" {
			r = r.WithContext(host.WithTrace(r.Context(), event.Trace{Parent: span, State: strings.Join(r.Header.Values("tracestate"), ",")}))
		}
		if err := serve(w, r, caller); err != nil {
			s.writeError(w, err)
		}
	}
}

// refuseAndClose refuses a caller that is not allowed in, without waiting for the request's body or keeping the connection.
func (s *handler) refuseAndClose(w http.ResponseWriter, err error) {
	w.Header().Set("Connection", "close")
	s.writeError(w, err)
}

func (s *handler) serveHealth(w http.ResponseWriter, r *http.Request) {
	// The host keeps the result for other callers, so one that leaves must not cut the test short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), healthTimeout)
	defer cancel()
	if err := s.host.Health(ctx); err != nil {
		// Anyone may ask, and a store's error may hold a path or an address.
		problem := "this server cannot write to its store"
		if errors.Is(err, host.ErrClosed) {
			problem = "this server is shutting down"
		}
		s.writeError(w, refuse(http.StatusServiceUnavailable, "%s", problem))
		return
	}
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

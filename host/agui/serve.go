package agui

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// Serve serves HTTP on listener until ctx ends, and then drains and closes h.
// handler is what [New] returned, or a service's own handler that includes it.
//
// While the host drains, the server still answers: /healthz and new runs get 503,
// and open streams go on until their sessions have been handed over.
func Serve(ctx context.Context, h *host.Host, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout}
	defer server.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()

	var serveErr error
	select {
	case serveErr = <-stopped:
	case <-ctx.Done():
	}
	drain := adapter.Drain{
		StopRequests: func() {}, // a closing host refuses them itself
		Flush:        func() { awaitResponses(server) },
		Grace:        adapter.DefaultGrace,
	}
	return errors.Join(serveErr, drain.Run(h))
}

// awaitResponses gives clients a moment to take the ends of their responses. One that does not can rejoin elsewhere.
func awaitResponses(server *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	_ = server.Shutdown(ctx)
}

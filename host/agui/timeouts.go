package agui

import (
	"io"
	"net/http"
	"slices"
	"time"
)

const (
	headerTimeout     = 10 * time.Second
	idleTimeout       = 2 * time.Minute
	keepAliveInterval = 10 * time.Second
	healthTimeout     = 5 * time.Second
	shutdownTimeout   = 2 * time.Second

	// A sender has bodyTimeout for each bodyStepBytes of a request.
	bodyTimeout   = 30 * time.Second
	bodyStepBytes = 1 << 20

	// A reader has writeTimeout to take each writeBytes of a response.
	writeTimeout = 30 * time.Second
	writeBytes   = 64 << 10
)

// The deadlines are set for each request, so they hold in an embedder's own server. Setting
// one fails only under middleware that hides the connection, whose server's timeouts then apply.

// setBodyDeadline limits how long a client may take to send its body. That covers
// a body that is never read too, since the server reads past it before it answers.
func setBodyDeadline(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		renewBodyDeadline(w)
	}
}

func renewBodyDeadline(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
}

// clearBodyDeadline must be called once a body has been read, or the deadline would end the request's context.
func clearBodyDeadline(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
}

// timedReader reads a request's body, and gives its sender more time for as long as it keeps sending.
type timedReader struct {
	body         io.Reader
	w            http.ResponseWriter
	sinceRenewal int // bytes
}

func (t *timedReader) Read(p []byte) (int, error) {
	if t.sinceRenewal >= bodyStepBytes {
		t.sinceRenewal = 0
		renewBodyDeadline(t.w)
	}
	n, err := t.body.Read(p)
	t.sinceRenewal += n
	return n, err
}

// timedWriter writes a response, and fails if its reader stalls.
type timedWriter struct {
	w          http.ResponseWriter
	controller *http.ResponseController
	renewed    time.Time
}

func newTimedWriter(w http.ResponseWriter) *timedWriter {
	return &timedWriter{w: w, controller: http.NewResponseController(w)}
}

func (t *timedWriter) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, writeBytes) {
		t.renewDeadline()
		n, err := t.w.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (t *timedWriter) flush() error {
	t.renewDeadline()
	return t.controller.Flush()
}

// renewDeadline acts at most once a second, which spares each token the change of a timer.
func (t *timedWriter) renewDeadline() {
	if time.Since(t.renewed) >= time.Second {
		t.renewed = time.Now()
		_ = t.controller.SetWriteDeadline(t.renewed.Add(writeTimeout))
	}
}

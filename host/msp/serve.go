// Package msp serves a host over the Muse Session Protocol, version 1:
// JSON-RPC 2.0, one frame to a line. It translates and queues; every rule of a
// session is the host's. docs/protocol.md lists what is served.
package msp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// ErrDrainTimeout reports that closing took too long. The logs are as after a crash, and as safe.
var ErrDrainTimeout = adapter.ErrDrainTimeout

// maxLargeAnswers is how many answers that may fill a frame are built at once, for all clients together.
const maxLargeAnswers = 4

// Options describes the server to its clients. All of it is optional.
type Options struct {
	Version string
	Home    string // the data directory

	// Models answers model/list.
	Models func(context.Context) Catalog

	// SessionRunner returns the runner for a session to which a client brings its
	// own MCP servers, or nil for the host's. If it is set, Serve grants the
	// sessionMcp capability. Its errors are sent to the client.
	SessionRunner func(mcpServers json.RawMessage) (host.RunnerFactory, error)

	// DrainTimeout is how long a drain may take, beyond the time that the host's own
	// Config.DrainTimeout gives the calls of continuing turns. Default: 30 seconds.
	DrainTimeout time.Duration

	Logger *slog.Logger // default: the host's
	OnGap  func()       // called for each view/gap; must not block
}

// Catalog is the models that a host can call.
type Catalog struct {
	Provider string
	Models   []string
	Default  string
	Listed   bool // by the provider, rather than by configuration

	// Efforts are the reasoning efforts that all of the models are known to take.
	// A client that is shown none sends none unasked.
	Efforts []event.Effort
}

type server struct {
	host      *host.Host
	opts      Options
	requestID atomic.Int64 // of the last request to a client

	serverLargeAnswerTokens chan struct{} // holds a token for each one that is being built
	leaves                  leaveRegistry
}

func newServer(h *host.Host, opts Options) *server {
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, adapter.DefaultGrace)
	opts.Logger = cmp.Or(opts.Logger, h.Logger())
	if opts.Models == nil {
		opts.Models = func(context.Context) Catalog { return Catalog{} }
	}
	if opts.OnGap == nil {
		opts.OnGap = func() {}
	}
	return &server{host: h, opts: opts, serverLargeAnswerTokens: make(chan struct{}, maxLargeAnswers)}
}

// Serve serves the one client that owns h, until r ends or ctx does. It then
// drains: it answers what it has read, closes h and writes out what that
// caused. If the store fails under a session that the client follows, it drains
// too and returns the [*host.AppendError], so that the client is not left waiting.
func Serve(ctx context.Context, h *host.Host, r io.Reader, w io.Writer, opts Options) error {
	s := newServer(h, opts)
	c := s.accept(r, w)
	select {
	case <-ctx.Done():
	case <-c.ending:
	}
	err := adapter.Drain{StopRequests: c.stopRequests, Flush: c.close, Grace: s.opts.DrainTimeout}.Run(h)
	return errors.Join(c.failure(), err)
}

// ServeListener serves many clients until ctx ends, and then drains as Serve
// does. A client that leaves cancels nothing. Clients may not bring MCP
// servers, since they did not start the host and do not set its ceiling.
func ServeListener(ctx context.Context, h *host.Host, listener net.Listener, opts Options) error {
	opts.SessionRunner = nil
	s := newServer(h, opts)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	var answering, open sync.WaitGroup
	hostClosed := make(chan struct{})
	err := s.acceptAll(ctx, listener, func(socket net.Conn) {
		writer := &socketWriter{socket: socket}
		c := s.accept(socket, writer)
		answering.Add(1)
		open.Go(func() {
			select {
			case <-ctx.Done():
			case <-c.ending:
			}
			if errors.Is(c.failure(), errNotReading) {
				_ = socket.Close() // This fails the write that is blocked, which frees its frame.
			}
			// A client that reads nothing more must hold up neither its sessions' unloading nor the drain.
			writer.limitWrites(adapter.SlowClientLimit(s.opts.DrainTimeout))
			c.stopRequests()
			answering.Done()
			if ctx.Err() != nil {
				<-hostClosed
			}
			c.close()
			_ = socket.Close()
		})
	})
	cancel()
	closeConnections := sync.OnceFunc(func() { close(hostClosed) })
	defer closeConnections()
	flush := func() {
		closeConnections()
		open.Wait()
	}
	return errors.Join(err, adapter.Drain{StopRequests: answering.Wait, Flush: flush, Grace: s.opts.DrainTimeout}.Run(h))
}

// socketWriter writes to a client, with no time limit until one is set.
type socketWriter struct {
	socket net.Conn
	limit  atomic.Int64 // of each write, as a time.Duration
}

// limitWrites fails any write that takes longer than limit, the one under way too.
func (w *socketWriter) limitWrites(limit time.Duration) {
	w.limit.Store(int64(limit))
	_ = w.socket.SetWriteDeadline(time.Now().Add(limit))
}

func (w *socketWriter) Write(data []byte) (int, error) {
	if limit := time.Duration(w.limit.Load()); limit > 0 {
		_ = w.socket.SetWriteDeadline(time.Now().Add(limit))
	}
	return w.socket.Write(data)
}

func (s *server) acceptAll(ctx context.Context, listener net.Listener, serve func(net.Conn)) error {
	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			serve(socket)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			// The process is most likely out of descriptors, which come back as clients leave.
			s.opts.Logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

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

	"github.com/refold/refold/host"
)

// ErrDrainTimeout reports that closing took too long. The logs are as after a crash, and as safe.
var ErrDrainTimeout = errors.New("the drain timed out: a client stopped reading, or a disk is stuck")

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

	DrainTimeout time.Duration // default: 30 seconds
	Logger       *slog.Logger
	OnGap        func() // called for each view/gap; must not block
}

// Catalog is the models that a host can call.
type Catalog struct {
	Provider string
	Models   []string
	Default  string
	Listed   bool // by the provider, rather than by configuration
}

type server struct {
	host      *host.Host
	opts      Options
	requestID atomic.Int64 // of the last request to a client
}

func newServer(h *host.Host, opts Options) *server {
	opts.DrainTimeout = cmp.Or(opts.DrainTimeout, 30*time.Second)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	if opts.Models == nil {
		opts.Models = func(context.Context) Catalog { return Catalog{} }
	}
	if opts.OnGap == nil {
		opts.OnGap = func() {}
	}
	return &server{host: h, opts: opts}
}

// Serve serves the one client that owns h, until r ends or ctx does. It then
// drains: it answers what it has read, closes h and writes out what that
// caused. If an append fails in a session that the client follows, it drains
// too and returns the [*host.AppendError], so that the client is not left waiting.
func Serve(ctx context.Context, h *host.Host, r io.Reader, w io.Writer, opts Options) error {
	s := newServer(h, opts)
	c := s.accept(r, w)
	select {
	case <-ctx.Done():
	case <-c.ending:
	}
	return s.within(func() error {
		c.stopRequests()
		err := h.Close(context.Background())
		c.close()
		return errors.Join(c.failure(), err)
	})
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
		c := s.accept(socket, socket)
		answering.Add(1)
		open.Go(func() {
			select {
			case <-ctx.Done():
			case <-c.ending:
			}
			// A client that reads nothing more must not hold its sessions loaded for ever.
			_ = socket.SetWriteDeadline(time.Now().Add(s.opts.DrainTimeout / 6))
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
	return errors.Join(err, s.within(func() error {
		answering.Wait()
		err := h.Close(context.Background())
		close(hostClosed)
		open.Wait()
		return err
	}))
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
			// Most likely out of descriptors, which passes as clients leave.
			s.opts.Logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

func (s *server) within(drain func() error) error {
	done, timer := make(chan error, 1), time.NewTimer(s.opts.DrainTimeout)
	defer timer.Stop()
	go func() { done <- drain() }()
	select {
	case err := <-done:
		return err
	case <-timer.C:
		return ErrDrainTimeout
	}
}

// Package client is a small client for any Muse Session Protocol host. It
// imports nothing of the engine.
//
// It follows the protocol's rules for hosts that are not durable: an unknown profile
// promises nothing, an empty path is never used, a truncated transcript is an
// error, and the sessions of such a host are discarded when it dies.
package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"sync"
	"sync/atomic"
)

const maxFrameBytes = 10 << 20

// Options names a client to its host, and lets it see the messages that a [Session] does not track.
type Options struct {
	Name, Version string

	// OnMessage is called with each notification and request from the host, in
	// order. It must not wait for the client. The client acknowledges requests by itself.
	OnMessage func(method string, params json.RawMessage)
}

// Client is one connection to a host. It is safe for concurrent use, and never resends anything by itself.
type Client struct {
	opts       Options
	durability Durability
	done       chan struct{} // closed when the connection is over
	lastID     atomic.Int64  // of a request

	writing sync.Mutex
	out     io.WriteCloser

	mu       sync.Mutex
	pending  map[int64]func(frame)
	sessions map[string]*Session
	closing  bool
	err      error // why the connection is over
}

type frame struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Params json.RawMessage `json:"params"`
	Result json.RawMessage `json:"result"`
	Error  *Error          `json:"error"`
}

// Spawn starts cmd, such as `refold serve`, and talks to it on its stdin and stdout.
func Spawn(ctx context.Context, cmd *exec.Cmd, opts Options) (*Client, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c, err := connect(ctx, stdout, stdin, opts, func(readErr error) (bool, error) {
		if readErr != nil {
			_ = cmd.Process.Kill()
		}
		err := errors.Join(readErr, cmd.Wait())
		return err == nil, err
	})
	if err != nil {
		_ = cmd.Process.Kill()
	}
	return c, err
}

// Dial connects to a host that listens on a Unix socket.
func Dial(ctx context.Context, path string, opts Options) (*Client, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	return connect(ctx, conn, conn, opts, func(readErr error) (bool, error) {
		_ = conn.Close()
		if errors.Is(readErr, net.ErrClosed) {
			readErr = nil
		}
		return false, readErr
	})
}

// exitCheck is called when the host's output ends, with the error if it could not
// be read. It reports whether the host is known to have exited cleanly, and if not, why.
type exitCheck func(readErr error) (clean bool, cause error)

func connect(ctx context.Context, in io.Reader, out io.WriteCloser, opts Options, checkExit exitCheck) (*Client, error) {
	c := &Client{opts: opts, out: out, done: make(chan struct{}), pending: map[int64]func(frame){}, sessions: map[string]*Session{}}
	go func() {
		readErr := c.read(in)
		clean, cause := checkExit(readErr)
		c.finish(clean, cause)
	}()
	hello := map[string]map[string]string{"clientInfo": {"name": opts.Name, "version": opts.Version}}
	err := c.call(ctx, "initialize", hello, func(result json.RawMessage) (err error) {
		c.durability, err = readDurability(result)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	c.writeLine([]byte(`{"jsonrpc":"2.0","method":"initialized"}`))
	return c, nil
}

// Durability returns the host's profile, which never changes.
func (c *Client) Durability() Durability { return c.durability }

// Call sends any request, and decodes its result into result unless that is nil.
// A refusal is an [*Error] or a [*TruncatedError].
func (c *Client) Call(ctx context.Context, method string, params, result any) error {
	var raw json.RawMessage
	err := c.call(ctx, method, params, func(answer json.RawMessage) error {
		raw = answer
		return nil
	})
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(raw, result)
}

// request is a frame that asks the host for an answer.
type request struct {
	Version string `json:"jsonrpc"`
	ID      int64  `json:"id"`
	Method  string `json:"method"`
	Params  any    `json:"params,omitzero"`
}

// call sends a request and waits for its answer. It runs accept on the reading goroutine, before any later frame is looked at.
func (c *Client) call(ctx context.Context, method string, params any, accept func(json.RawMessage) error) error {
	id := c.lastID.Add(1)
	line, err := json.Marshal(request{Version: "2.0", ID: id, Method: method, Params: params})
	if err != nil {
		return err
	}
	answered := make(chan error, 1)
	err = c.expectAnswer(id, func(f frame) {
		if f.Error != nil {
			answered <- f.Error.asTypedError()
		} else {
			answered <- accept(f.Result)
		}
	})
	if err != nil {
		return err
	}
	// A write to a host that has stopped reading ignores ctx, so it is made in a goroutine.
	go c.writeLine(line)

	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
	}
	select {
	case err := <-answered: // The answer came just before the connection ended.
		return err
	default:
		return c.err
	}
}

// expectAnswer has the reader call onAnswer with the answer to a request. It fails if the connection is over.
func (c *Client) expectAnswer(id int64, onAnswer func(frame)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	c.pending[id] = onAnswer
	return nil
}

// writeLine sends one frame. If the pipe is broken, the reader finds out why.
func (c *Client) writeLine(line []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.out.Write(append(line, '\n'))
}

func (c *Client) read(in io.Reader) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(make([]byte, 64<<10), maxFrameBytes+len("\r\n"))
	for lines.Scan() {
		var f frame
		if json.Unmarshal(lines.Bytes(), &f) != nil {
			continue // A blank line, or the half frame of a host that died while writing it.
		}
		if f.Method != "" {
			c.handleHostMessage(f)
			continue
		}
		var id int64
		_ = json.Unmarshal(f.ID, &id)
		c.mu.Lock()
		answer := c.pending[id]
		delete(c.pending, id)
		c.mu.Unlock()
		if answer != nil {
			answer(f)
		}
	}
	return lines.Err()
}

func (c *Client) handleHostMessage(f frame) {
	if f.ID != nil {
		// The receipt is written in a goroutine, because otherwise each end could wait for the other to read.
		go c.writeLine(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":{}}`, f.ID))
	} else if e, err := parseEvent(f.Method, f.Params); err == nil {
		c.mu.Lock()
		session := c.sessions[e.Session]
		c.mu.Unlock()
		if session != nil {
			session.apply(e)
		}
	}
	if c.opts.OnMessage != nil {
		c.opts.OnMessage(f.Method, f.Params)
	}
}

func (c *Client) finish(clean bool, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.err = ErrClosed
	closedAsAsked := c.closing && cause == nil
	if !clean && !closedAsAsked {
		c.err = &HostDiedError{Replayable: c.durability == Durable, Cause: cause}
		if c.durability != Durable {
			for _, session := range c.sessions {
				session.discard()
			}
		}
	}
	close(c.done)
}

// Close ends the connection and waits for a spawned host to drain. If the host
// died instead, the error is a [*HostDiedError].
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	_ = c.out.Close()
	select {
	case <-c.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if errors.Is(c.err, ErrClosed) {
		return nil
	}
	return c.err
}

package msp

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
	"github.com/refold/refold/host/internal/backlog"
)

const (
	// maxQueries is how many reads and opens of one client are at work at once.
	maxQueries = 4
	// remoteCallGrace is how long a drain waits for an answer that another server must give.
	remoteCallGrace = 500 * time.Millisecond
)

// conn is the connection to one client.
type conn struct {
	*server
	outbox   *outbox
	requests adapter.Requests
	lanes    adapter.Lanes
	ending   chan struct{} // closed when the client has gone, or is to be disconnected

	queryTokens            chan struct{}  // holds a token for each query at work
	clientLargeAnswerToken chan struct{}  // holds a token while a large answer waits for room or is being built
	leavesUnderWay         sync.WaitGroup // counts the session/leave requests whose completion is yet to be queued

	remoteCalls       context.Context // of the calls to a model's endpoint; ends soon after the last request is taken
	cancelRemoteCalls context.CancelFunc

	// These belong to the reading goroutine until the handshake is over, and are constant after it.
	phase   phase
	profile clientProfile

	mu            sync.Mutex
	err           error // why the connection ended; nil if the client left
	ended         bool
	stopWatching  func()                    // ends the host's notices
	subscriptions map[host.ID]*subscription // nil once the connection is closed
	paging        *pagedList                // the list that the client is paging through
}

func (s *server) accept(r io.Reader, w io.Writer) *conn {
	c := &conn{
		server: s, ending: make(chan struct{}), queryTokens: make(chan struct{}, maxQueries), clientLargeAnswerToken: make(chan struct{}, 1),
		stopWatching: func() {}, subscriptions: map[host.ID]*subscription{},
	}
	c.remoteCalls, c.cancelRemoteCalls = context.WithCancel(context.Background())
	c.outbox = newOutbox(w, backlog.Of(s.host), s.opts.OnGap, c.end)
	go c.read(r)
	return c
}

// end says that the connection is over. A nil cause is a client that left.
func (c *conn) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = cause
	}
	if !c.ended {
		c.ended = true
		close(c.ending)
	}
}

func (c *conn) failure() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// stopRequests takes no more requests, and waits until those it took are answered.
func (c *conn) stopRequests() {
	timer := time.AfterFunc(remoteCallGrace, c.cancelRemoteCalls)
	defer timer.Stop()
	c.requests.Stop()
}

// close leaves the client's sessions and writes out what is queued.
func (c *conn) close() {
	c.leavesUnderWay.Wait()
	c.mu.Lock()
	subscriptions, stopWatching := c.subscriptions, c.stopWatching
	c.subscriptions = nil
	c.mu.Unlock()
	stopWatching()
	for _, sub := range subscriptions {
		sub.leave()
	}
	c.outbox.close()
}

func (c *conn) read(r io.Reader) {
	frames := adapter.NewFrameReader(r)
	for {
		// A client that reads none of its answers is not read either.
		isOpen := c.outbox.awaitRoom(0)
		if !isOpen {
			return
		}
		frame, err := frames.Next()
		switch {
		case errors.Is(err, adapter.ErrFrameTooLarge):
			c.refuseOversized(frame)
		case err != nil:
			c.end(nil)
			return
		default:
			c.receive(frame)
		}
	}
}

func (c *conn) refuseOversized(start []byte) {
	id, kind := leadingID(start), kindInputTooLarge
	if id == nil {
		kind = kindParseError
	}
	c.outbox.reply(errorFrame(id, newError(kind, "%v", adapter.ErrFrameTooLarge).with(errorData{LimitBytes: maxFrameBytes})))
}

func (c *conn) receive(frame []byte) {
	m, failure := parseFrame(frame)
	switch {
	case failure != nil:
		c.outbox.reply(errorFrame(m.ID, failure))
	case m.Method == "":
		// The client has acknowledged one of our requests. Its decision comes later, as a command.
	case m.ID == nil:
		if m.Method == "initialized" {
			c.finishHandshake()
		}
	default:
		if err := c.requests.Admit(len(frame)); err != nil {
			c.outbox.reply(errorFrame(m.ID, wireErrorOf(err, host.ID{}, "")))
			return
		}
		c.dispatch(&request{conn: c, id: m.ID, size: len(frame)}, m)
	}
}

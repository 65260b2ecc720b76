package msp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/refold/refold/host"
)

// Limits on what one connection has asked and not been answered.
const (
	maxUnanswered      = 4096
	maxUnansweredBytes = 64 << 20
	maxQueries         = 4 // at work at once; each may build a frame of the largest size
)

// conn is one client.
type conn struct {
	*server
	out     *outbox
	ending  chan struct{} // closed when the client has gone, or must go
	queries chan struct{} // holds a token for each query at work

	patience context.Context // ends soon after the last request is taken
	giveUp   context.CancelFunc

	// These belong to the reading goroutine until the handshake is over, and are constant after it.
	phase   phase
	profile profile

	mu            sync.Mutex
	err           error // why it must go
	ended         bool
	stopped       bool // no further request is taken
	stopWatching  func()
	unanswered    int
	unansweredLen int
	answering     sync.WaitGroup
	lanes         map[host.ID][]func()
	subscriptions map[host.ID]*subscription
	listing       []host.Listing // that the client is paging through
}

func (s *server) accept(r io.Reader, w io.Writer) *conn {
	c := &conn{
		server: s, ending: make(chan struct{}), queries: make(chan struct{}, maxQueries),
		stopWatching: func() {}, lanes: map[host.ID][]func(){}, subscriptions: map[host.ID]*subscription{},
	}
	c.patience, c.giveUp = context.WithCancel(context.Background())
	c.out = newOutbox(w, s.opts.OnGap, c.end)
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

// stopRequests takes no more, and waits until those it took are answered.
func (c *conn) stopRequests() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	defer time.AfterFunc(500*time.Millisecond, c.giveUp).Stop()
	c.answering.Wait()
}

// close leaves the client's sessions and writes out what is queued.
func (c *conn) close() {
	c.mu.Lock()
	subscriptions, stopWatching := c.subscriptions, c.stopWatching
	c.subscriptions = nil
	c.mu.Unlock()
	stopWatching()
	for _, sub := range subscriptions {
		sub.leave()
	}
	c.out.close()
}

func (c *conn) read(r io.Reader) {
	frames := frameReader{in: bufio.NewReaderSize(r, 64<<10)}
	// A client that reads none of its answers is not read either.
	for c.out.awaitRoom(maxReplyBytes) {
		frame, err := frames.next()
		switch {
		case errors.Is(err, errFrameTooLarge):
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
	c.out.reply(errorFrame(id, newError(kind, "a frame may have at most %d bytes: send less at once", maxFrameBytes).with(errorData{LimitBytes: maxFrameBytes})))
}

func (c *conn) receive(frame []byte) {
	m, failure := parseFrame(frame)
	switch {
	case failure != nil:
		c.out.reply(errorFrame(m.ID, failure))
	case m.Method == "": // A receipt settles nothing: decisions come as commands.
	case m.ID == nil:
		if m.Method == "initialized" {
			c.initialized()
		}
	default:
		if r := c.admit(m, len(frame)); r != nil {
			c.dispatch(r, m)
		}
	}
}

// admit counts a request as unanswered, or refuses it.
func (c *conn) admit(m message, size int) *request {
	c.mu.Lock()
	var refusal *rpcError
	switch {
	case c.stopped:
		refusal = onWire(host.ErrClosed, host.ID{}, "")
	case c.unanswered >= maxUnanswered || c.unansweredLen+size > maxUnansweredBytes:
		refusal = newError(kindOverloaded, "a connection may have %d requests or %d MiB unanswered: retry when some are answered",
			maxUnanswered, maxUnansweredBytes>>20).with(errorData{Retryable: new(true)})
	default:
		c.unanswered, c.unansweredLen = c.unanswered+1, c.unansweredLen+size
		c.answering.Add(1)
	}
	c.mu.Unlock()
	if refusal != nil {
		c.out.reply(errorFrame(m.ID, refusal))
		return nil
	}
	return &request{conn: c, id: m.ID, size: size}
}

// A lane keeps a connection's requests to one session in their order. A command
// only has to be handed to the session's loop, so a lane exists only while a
// query is at work, and other sessions never wait for it.

// inOrder runs quick now, or after what is waiting in the session's lane.
func (c *conn) inOrder(session host.ID, quick func()) {
	c.mu.Lock()
	waiting, busy := c.lanes[session]
	if busy {
		c.lanes[session] = append(waiting, quick)
	}
	c.mu.Unlock()
	if !busy {
		quick()
	}
}

// inLane runs a query beside the reader. One that names no session has no lane.
func (c *conn) inLane(session host.ID, query func(context.Context)) {
	run := func() {
		c.queries <- struct{}{}
		defer func() { <-c.queries }()
		c.out.awaitRoom(maxReplyBytes / 2)
		query(context.Background())
	}
	if session == (host.ID{}) {
		go run()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	waiting, busy := c.lanes[session]
	c.lanes[session] = append(waiting, run)
	if !busy {
		go c.runLane(session)
	}
}

func (c *conn) runLane(session host.ID) {
	for {
		c.mu.Lock()
		waiting := c.lanes[session]
		if c.lanes[session] = nil; len(waiting) == 0 {
			delete(c.lanes, session)
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()
		for i, run := range waiting {
			run()
			waiting[i] = nil
		}
	}
}

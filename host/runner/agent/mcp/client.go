package mcp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// client keeps the connection of one session to a server, or of all that share it.
// It connects when first needed, and again after a loss.
type client struct {
	*site
	closed     context.Context // is done once the client is closed
	markClosed context.CancelFunc

	connecting *semaphore.Weighted // held to change conn, and never during a call
	conn       atomic.Pointer[connection]
	closing    sync.WaitGroup // counts the connections that have been given up and are not yet closed
}

func newClient(s *site) *client {
	c := &client{site: s, connecting: semaphore.NewWeighted(1)}
	c.closed, c.markClosed = context.WithCancel(context.Background())
	return c
}

// live returns the connection, or nil if there is none that can take a request.
func (c *client) live() *connection {
	conn := c.conn.Load()
	if conn == nil || conn.transport.lost.Load() {
		return nil
	}
	return conn
}

// acquire returns a live connection that has listed its present tools. It stays open until the caller calls its users.Done.
func (c *client) acquire(ctx context.Context) (*connection, error) {
	if err := c.connecting.Acquire(ctx, 1); err != nil {
		return nil, c.startError(ctx, err)
	}
	defer c.connecting.Release(1)
	if err := c.closed.Err(); err != nil {
		return nil, c.startError(ctx, err)
	}

	conn, err := c.connectAndList(ctx)
	if isSessionExpired(err) {
		c.disconnect()
		conn, err = c.connectAndList(ctx)
	}
	if err == nil {
		conn.users.Add(1)
		return conn, nil
	}
	// A cancel says nothing about the server, which other sessions may be using.
	if !errors.Is(ctx.Err(), context.Canceled) {
		c.disconnect()
		c.remembered.Store(nil)
	}
	return nil, c.startError(ctx, err)
}

func (c *client) connectAndList(ctx context.Context) (*connection, error) {
	conn := c.live()
	if conn == nil {
		c.disconnect()
		server, err := c.server.inWorkspace(c.workspace)
		if err != nil {
			return nil, err
		}
		conn, err = dial(ctx, server, c.cfg)
		if err != nil {
			return nil, err
		}
		c.conn.Store(conn)
	}
	// The flag is set first, so that a change announced during the listing clears it again.
	wasCurrent := conn.transport.toolsCurrent.Swap(true)
	if wasCurrent {
		return conn, nil
	}
	listed, err := c.listTools(ctx, conn)
	if err != nil {
		conn.transport.toolsCurrent.Store(false)
		return nil, conn.transport.withProcessOutput(err)
	}
	// Later listings may show what one session has done to its server, so they are not for others.
	isFirst := conn.listing.Swap(listed) == nil
	if isFirst && c.startsOnlyForCalls() {
		c.remembered.Store(listed)
	}
	return conn, nil
}

// disconnect gives up the connection. It is closed once its calls have ended,
// because closing it sooner would lose the results of those that are running.
func (c *client) disconnect() {
	conn := c.conn.Swap(nil)
	if conn == nil {
		return
	}
	c.closing.Go(func() {
		defer context.AfterFunc(c.closed, conn.close)()
		conn.users.Wait()
		conn.close()
	})
}

// close returns when the server is gone. The sessions that used the client must have ended.
func (c *client) close() {
	c.markClosed()
	_ = c.connecting.Acquire(context.Background(), 1) // only an ended context fails it
	defer c.connecting.Release(1)
	c.disconnect()
	c.closing.Wait()
}

package main

import (
	"errors"
	"sync"

	"github.com/refold/refold/host"
)

// errSeen is a peer's answer to a command that it already has.
var errSeen = errors.New("the command was seen before")

// command is one submission. The store sets seen if it already had the command's id.
type command struct {
	session, id host.ID
	text        string
	seen        bool
}

func (c *command) outcome(err error) error {
	if err == nil && c.seen {
		return errSeen
	}
	return err
}

// grouper is group commit with no timer: the commands that arrive during one
// commit share the next. A lone client commits on its own goroutine.
type grouper struct {
	commit func([]*command) error

	committing sync.Mutex
	mu         sync.Mutex
	open       *group
}

type group struct {
	commands []*command
	done     chan struct{}
	err      error
}

func (g *grouper) submit(c *command) error {
	g.mu.Lock()
	leads := g.open == nil
	if leads {
		g.open = &group{done: make(chan struct{})}
	}
	mine := g.open
	mine.commands = append(mine.commands, c)
	g.mu.Unlock()

	if leads {
		g.committing.Lock()
		g.mu.Lock()
		g.open = nil
		g.mu.Unlock()
		mine.err = g.commit(mine.commands)
		g.committing.Unlock()
		close(mine.done)
	}
	<-mine.done
	return c.outcome(mine.err)
}

// session is a peer's session: an id, and where its commands go.
type session struct {
	id     host.ID
	submit func(*command) error
}

func (s session) Submit(id host.ID, text string) error {
	return s.submit(&command{session: s.id, id: id, text: text})
}

package loop

import (
	"context"
	"sync"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// contextCache keeps a working session's context folded, so that a step does not
// read the log. It belongs to the loop. The zero value is empty.
//
// It is filled by the first step that asks for its context, so a runner that never
// does costs nothing. That step reads the log beside the loop, while the events that
// follow its start are collected here.
type contextCache struct {
	folded *projections.Context
	from   event.Seq // where that fold began

	filler    *ModelCall // that may yet hand in a fold
	collected []event.Record
}

// maxCollected is how many events the cache waits for a step's fold. A step that
// asks for its context does so at its start, so one that has run this long never will.
const maxCollected = 64

func (c *contextCache) apply(record event.Record) {
	_, endsTurn := record.Event.(*event.TurnEnded)
	_, replacesTurns := record.Event.(*event.TurnsReplaced)
	switch {
	case replacesTurns:
		*c = contextCache{}
	case c.folded != nil:
		c.folded.Apply(record)
	case endsTurn, len(c.collected) == maxCollected:
		*c = contextCache{}
	case c.filler != nil:
		c.collected = append(c.collected, record)
	}
}

// fill takes the fold that step read from the log, unless the session has moved on to another step.
func (c *contextCache) fill(step *ModelCall, folded *projections.Context, from event.Seq) {
	if c.filler != step {
		return
	}
	for _, record := range c.collected {
		folded.Apply(record)
	}
	*c = contextCache{folded: folded, from: from}
}

func (c *contextCache) size() int64 {
	if c.folded == nil {
		return 0
	}
	return int64(c.folded.Size())
}

// trimContext empties the cache of a session whose store has a budget, if the cache takes more
// than the room that is left, or holds events that were evicted. The log can always fill it again.
func (l *Loop) trimContext(room int64) {
	if l.context.folded == nil {
		return
	}
	floor, err := l.writer.Log.Floor(l.ctx)
	if err != nil || l.context.size() > room || floor > max(l.context.from, l.state.ContextStart()) {
		l.context = contextCache{}
	}
}

// callContext is a model call's messages, or the view to read them from.
type callContext struct {
	mu       sync.Mutex
	view     *stored.View // nil once messages is set
	messages []event.Message
	logged   projections.RequestDigests

	// The messages are those of the events start to through. They were folded from position from, which is later only if the start is gone.
	start, from, through event.Seq
}

// prepareContext gives a new model call its context from the cache, or else the means to read it.
func (l *Loop) prepareContext(c *ModelCall) {
	c.context.start, c.context.through = l.state.ContextStart(), l.state.Header.Seq
	if folded := l.context.folded; folded != nil {
		c.takeContext(folded, l.context.from)
		return
	}
	l.context = contextCache{filler: c}
	c.context.view = l.view()
}

func (c *ModelCall) takeContext(folded *projections.Context, from event.Seq) {
	c.context.view, c.context.logged, c.context.from = nil, folded.Logged(), max(from, c.context.start)
	if c.summarize {
		c.context.messages = folded.ToSummarize()
	} else {
		c.context.messages = folded.Messages()
	}
}

// Context returns what the model should be shown.
func (c *ModelCall) Context(ctx context.Context) ([]event.Message, error) {
	c.context.mu.Lock()
	defer c.context.mu.Unlock()
	if c.context.view == nil {
		return c.context.messages, nil
	}
	folded, from, err := stored.FoldContext(ctx, c.context.view)
	if err != nil {
		return nil, err
	}
	c.takeContext(folded, from)
	l := c.job.loop
	l.later(func() { l.context.fill(c, folded, from) })
	return c.context.messages, nil
}

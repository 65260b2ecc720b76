package host

import (
	"context"
	"sync"

	"github.com/refold/refold/eventlog/event"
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

	filler    *Step // that may yet hand in a fold
	collected []event.Record
}

// maxCollected is how many events the cache waits for a step's fold. A step that
// asks for its context does so at its start, so one that has run this long never will.
const maxCollected = 64

func (c *contextCache) apply(record event.Record) {
	_, endsTurn := record.Event.(*event.TurnEnded)
	switch {
	case c.folded != nil:
		c.folded.Apply(record)
	case endsTurn, len(c.collected) == maxCollected:
		*c = contextCache{}
	case c.filler != nil:
		c.collected = append(c.collected, record)
	}
}

// fill takes the fold that step read from the log, unless the session has moved on to another step.
func (c *contextCache) fill(step *Step, folded *projections.Context, from event.Seq) {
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
func (s *Session) trimContext(room int64) {
	if s.context.folded == nil {
		return
	}
	floor, err := s.log.Floor(s.ctx)
	if err != nil || s.context.size() > room || floor > max(s.context.from, s.state.ContextStart()) {
		s.context = contextCache{}
	}
}

// stepContext is a step's messages, or the view to read them from.
type stepContext struct {
	mu       sync.Mutex
	view     *View // nil once messages is set
	messages []event.Message
}

// prepareContext gives a new step its context from the cache, or else the means to read it.
func (s *Session) prepareContext(step *Step) {
	if folded := s.context.folded; folded != nil {
		step.context.messages = step.messagesOf(folded)
		return
	}
	s.context = contextCache{filler: step}
	step.context.view = s.view()
}

func (s *Step) messagesOf(folded *projections.Context) []event.Message {
	if s.Summarize {
		return folded.ToSummarize()
	}
	return folded.Messages()
}

func (c *stepContext) get(ctx context.Context, step *Step) ([]event.Message, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.view == nil {
		return c.messages, nil
	}
	folded, from, err := c.view.readContext(ctx)
	if err != nil {
		return nil, err
	}
	c.view, c.messages = nil, step.messagesOf(folded)
	s := step.job.session
	s.later(func() { s.context.fill(step, folded, from) })
	return c.messages, nil
}

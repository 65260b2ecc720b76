package loop

import (
	"context"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/internal/pace"
)

// Part is the system prompt or the tools of a request.
type Part struct {
	Digest event.Signature
	// Value returns what to log. It is called only if the digest is new.
	Value func() any
}

// Sending notes an attempt, to be logged with the session's next commit. It
// returns the function that notes the attempt's first token. The parts of a summary are not logged.
func (c *ModelCall) Sending(ctx context.Context, call event.ModelCalled, system, tools Part) (firstToken func(), err error) {
	if _, err := c.Context(ctx); err != nil {
		return nil, err
	}
	report := &fold.Called{Call: call}
	report.Call.Began = event.At(c.Clock().Now())
	if !c.summarize {
		c.context.mu.Lock()
		report.Call.From, report.Call.Through = c.context.from, c.context.through
		report.Call.Partial = c.context.from > c.context.start
		report.Changed.System = c.packIfNew(system, &c.context.logged.System)
		report.Changed.Tools = c.packIfNew(tools, &c.context.logged.Tools)
		c.context.mu.Unlock()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unlogged = append(c.unlogged, report)
	return func() { c.noteFirstToken(report) }, nil
}

// packIfNew returns a part to log, or nil if it is the one that was logged last.
func (c *ModelCall) packIfNew(part Part, logged *event.Signature) *event.Packed {
	if part.Digest == *logged {
		return nil
	}
	*logged = part.Digest
	data, err := c.job.loop.group.packer.Pack(part.Value())
	if err != nil || len(data) > c.limit/2 {
		data = nil // The record is not worth failing the call for. A reader is told that it is missing.
	}
	return &event.Packed{Digest: part.Digest, Data: data}
}

func (c *ModelCall) noteFirstToken(report *fold.Called) {
	now := event.At(c.Clock().Now())
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unlogged) == 0 {
		report = &fold.Called{Call: report.Call} // Some other commit has logged it meanwhile.
		c.unlogged = append(c.unlogged, report)
	}
	report.Call.FirstToken = now
}

// recordAttempts adds to a batch the attempts that have been noted.
func (c *ModelCall) recordAttempts(b *batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := c.job.loop
	for _, report := range c.unlogged {
		l.add(b, fold.Record(l.state, c.job.Work, *report, b.env))
	}
	c.unlogged = nil
}

// Clock returns the host's.
func (c *ModelCall) Clock() clock.Clock { return c.job.loop.group.clock }

// Limit returns the host's rate limit with that name.
func (c *ModelCall) Limit(name string) *pace.Limit {
	group := c.job.loop.group
	return group.limits.Get(name, group.clock)
}

// WaitFor is [pace.Limit.Wait]. A drain does not wait for a call that is still in the queue.
func (c *ModelCall) WaitFor(ctx context.Context, limit *pace.Limit) (pace.Refused, error) {
	c.queued.Store(true)
	defer c.queued.Store(false)
	return limit.Wait(ctx)
}

// isQueued reports whether the job is a model call that has yet to be let through a rate limit.
func (j *Job) isQueued() bool { return j.call != nil && j.call.queued.Load() }

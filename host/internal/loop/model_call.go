package loop

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/clock"
)

// maxWaitingDeltas is how far a runner's streaming may run ahead of the loop.
const maxWaitingDeltas = 256

// ModelCall is how the job of a model call or a summary reads the session and streams into it.
// Its methods are safe for concurrent use, and do nothing once the call is over.
type ModelCall struct {
	job       *Job
	summarize bool
	context   callContext
	limit     int           // on the bytes that it streams
	credits   chan struct{} // one is taken for each delta in the inbox
	read      atomic.Uint64 // the position of the last user message handed to the runner
	offered   event.Seq     // that of the last one put in steers; belongs to the loop
	recorded  event.Seq     // that of the last one logged as read; belongs to the loop
	newSteers chan struct{}
	queued    atomic.Bool // it waits for a rate limit

	mu       sync.Mutex
	steers   []fold.UserMessage
	unlogged []*fold.Called
	streamed int
	summary  strings.Builder
}

// BeginModelCall returns the job's model call, and the input that it starts with. Only [Owner.Prepare] may call it.
func (j *Job) BeginModelCall() (*ModelCall, []event.Input) {
	l := j.loop
	c := &ModelCall{
		job: j, summarize: j.Work.Kind == fold.Summarize, limit: l.owner.Env().ReplyLimit(), offered: l.state.Header.Seq,
		credits: make(chan struct{}, maxWaitingDeltas), newSteers: make(chan struct{}, 1),
	}
	j.call = c
	l.prepareContext(c)
	if c.summarize {
		return c, nil
	}
	return c, c.markRead(slices.Concat(l.state.Turn.Read, l.state.Turn.Unread))
}

// Job returns the job that the call belongs to.
func (c *ModelCall) Job() *Job { return c.job }

// Stream adds whole characters to the agent's message or its reasoning.
func (c *ModelCall) Stream(kind event.ItemType, text string) {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if text == "" {
		return
	}
	c.mu.Lock()
	c.streamed += len(text)
	fits := c.streamed <= c.limit
	if fits && c.summarize && kind == event.AgentMessage {
		c.summary.WriteString(text)
	}
	c.mu.Unlock()
	switch j := c.job; {
	case !fits:
		j.Report(fold.Replied{Failure: fold.ReplyTooLarge(c.limit)}, 0)
	case !c.summarize:
		if added := j.streamInPlace(kind, text); !added {
			c.postDelta(kind, text)
		}
	}
}

// postDelta leaves text to the loop. It waits while that has too many deltas.
func (c *ModelCall) postDelta(kind event.ItemType, text string) {
	select {
	case c.credits <- struct{}{}:
		c.job.loop.post(task{streams: true, decide: func(b *batch) { c.job.stream(b, kind, text) }, done: func(error) { <-c.credits }})
	case <-c.job.ctx.Done():
	}
}

// TakeOutput returns the summary that was streamed, and how many bytes were. It then counts from nothing again.
func (c *ModelCall) TakeOutput() (summary string, streamed int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	summary, streamed = c.summary.String(), c.streamed
	c.summary.Reset()
	c.streamed = 0
	return summary, streamed
}

// Steers waits for input that arrives during the call, and marks it read.
func (c *ModelCall) Steers(ctx context.Context) ([]event.Input, error) {
	for {
		c.mu.Lock()
		inputs := c.markRead(c.steers)
		c.steers = nil
		c.mu.Unlock()
		if len(inputs) > 0 {
			return inputs, nil
		}
		select {
		case <-c.newSteers:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// markRead returns the inputs of messages that are being handed to the runner.
func (c *ModelCall) markRead(unread []fold.UserMessage) []event.Input {
	inputs := make([]event.Input, len(unread))
	for i, message := range unread {
		inputs[i] = message.Input.Clone()
		c.read.Store(uint64(message.Seq))
	}
	return inputs
}

// offer passes on the user messages that are new since the last commit.
func (c *ModelCall) offer(unread []fold.UserMessage) {
	first := len(unread)
	for first > 0 && unread[first-1].Seq > c.offered {
		first--
	}
	if first == len(unread) {
		return
	}
	c.offered = unread[len(unread)-1].Seq
	c.mu.Lock()
	c.steers = append(c.steers, unread[first:]...)
	c.mu.Unlock()
	clock.Signal(c.newSteers)
}

// recordReading logs how far the runner has read, and what it has sent to the model. That is not worth a commit of
// its own, so it goes with the next decision, which is also the first that depends on it.
func (l *Loop) recordReading(b *batch) {
	i := slices.IndexFunc(l.jobs, func(j *Job) bool { return j.call != nil })
	if i < 0 {
		return
	}
	j := l.jobs[i]
	if read := event.Seq(j.call.read.Load()); read > j.call.recorded {
		j.call.recorded = read
		l.add(b, fold.Record(l.state, j.Work, fold.Read{Through: read}, b.env))
	}
	j.call.recordAttempts(b)
}

package sim

import (
	"context"
	"sync"

	"github.com/refold/refold/host"
)

// witness collects what hosts tell the outside world, from their own
// goroutines. The schedule takes it in once they are all blocked.
type witness struct {
	mu      sync.Mutex
	answers []answered
	events  []host.ViewEvent
	calls   []*call
}

// answered is the end of one submission.
type answered struct {
	session *session
	command *command
	answer
}

// call is a runner that has been called, and waits to be told what to do.
type call struct {
	session host.ID
	step    *host.Step // nil for an action
	action  host.Action
	over    <-chan struct{}
	cues    chan cue
}

// cue is one thing for a runner to do: say something and go on waiting, or return.
type cue struct {
	say   string
	reply host.Reply
	err   error
}

func (wt *witness) record(add func()) {
	wt.mu.Lock()
	defer wt.mu.Unlock()
	add()
}

// Observe implements [host.Follower].
func (wt *witness) Observe(e host.ViewEvent) { wt.record(func() { wt.events = append(wt.events, e) }) }

// Closed implements [host.Follower].
func (*witness) Closed(error) {}

func (wt *witness) newRunner(_ context.Context, b host.Binding) (host.Runner, error) {
	return puppet{wt, b.Session}, nil
}

// puppet is a runner that moves only on a cue.
type puppet struct {
	witness *witness
	session host.ID
}

func (p puppet) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	return p.perform(ctx, &call{step: step})
}

func (p puppet) Act(ctx context.Context, action host.Action) (string, error) {
	reply, err := p.perform(ctx, &call{action: action})
	return reply.Answer, err
}

func (p puppet) perform(ctx context.Context, c *call) (host.Reply, error) {
	c.session, c.over, c.cues = p.session, ctx.Done(), make(chan cue)
	p.witness.record(func() { p.witness.calls = append(p.witness.calls, c) })
	for {
		select {
		case <-ctx.Done():
			return host.Reply{}, ctx.Err()
		case cue := <-c.cues:
			if cue.say == "" {
				return cue.reply, cue.err
			}
			c.step.Say(cue.say)
		}
	}
}

// waiting reports whether the runner can still take a cue.
func (c *call) waiting() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.over:
		return false
	default:
		return true
	}
}

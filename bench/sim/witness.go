package sim

import (
	"sync"

	"github.com/refold/refold/host"
)

// witness collects what hosts tell the outside world, from their own
// goroutines. The schedule takes it in once they are all blocked.
type witness struct {
	mu sync.Mutex
	testimony
}

type testimony struct {
	answers     []answered
	events      []host.ViewEvent
	runnerCalls []*runnerCall
	storeCalls  []*storeCall
	unloads     []host.Notice
}

// answered is the end of one submission.
type answered struct {
	session *session
	command *command
	answer
}

func (wt *witness) record(add func()) {
	wt.mu.Lock()
	defer wt.mu.Unlock()
	add()
}

// take returns what has been collected since the last time.
func (wt *witness) take() testimony {
	wt.mu.Lock()
	defer wt.mu.Unlock()
	taken := wt.testimony
	wt.testimony = testimony{}
	return taken
}

// Observe implements [host.Follower].
func (wt *witness) Observe(e host.ViewEvent) { wt.record(func() { wt.events = append(wt.events, e) }) }

// Closed implements [host.Follower].
func (*witness) Closed(error) {}

func (wt *witness) notice(n host.Notice) {
	if n.Kind == host.ClosedIdle || n.Kind == host.ClosedByFailure {
		wt.record(func() { wt.unloads = append(wt.unloads, n) })
	}
}

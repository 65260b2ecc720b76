package sim

import (
	"sync"

	"github.com/refold/refold/host"
)

// recorder collects what hosts tell the outside world, from their own
// goroutines. The schedule checks it once they are all blocked.
type recorder struct {
	mu sync.Mutex
	observations
}

type observations struct {
	answers     []submissionResult
	events      []host.ViewEvent
	runnerCalls []*runnerCall
	storeCalls  []*storeCall
	unloads     []unload
	heard       []host.Delivery // by a sink
	deliveries  []delivery
	returned    []*request
}

// submissionResult is the end of one submission.
type submissionResult struct {
	session *session
	command *command
	sender  *process
	answer
}

func (rec *recorder) record(add func()) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	add()
}

// take returns what has been collected since the last time.
func (rec *recorder) take() observations {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	taken := rec.observations
	rec.observations = observations{}
	return taken
}

// Observe implements [host.Follower].
func (rec *recorder) Observe(e host.ViewEvent) {
	rec.record(func() { rec.events = append(rec.events, e) })
}

// Closed implements [host.Follower].
func (*recorder) Closed(error) {}

// unload is a host's notice that it has closed a session of its own accord.
type unload struct {
	process *process
	host.Notice
}

func (p *process) notice(n host.Notice) {
	rec := p.world.recorder
	if n.Kind == host.ClosedIdle || n.Kind == host.ClosedByFailure {
		rec.record(func() { rec.unloads = append(rec.unloads, unload{p, n}) })
	}
}

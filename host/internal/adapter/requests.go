package adapter

import (
	"fmt"
	"sync"

	"github.com/refold/refold/host"
)

// Limits on what one client has asked and not been answered.
const (
	maxUnanswered      = 4096
	maxUnansweredBytes = 64 << 20
)

// tooManyRequestsError reports a client at the limit of its unanswered requests.
type tooManyRequestsError struct{}

func (*tooManyRequestsError) Error() string {
	return fmt.Sprintf("a client may have %d requests or %d MiB unanswered: retry when some are answered", maxUnanswered, maxUnansweredBytes>>20)
}

// Requests counts what one client has asked and not been answered. The zero value is ready to use.
type Requests struct {
	mu         sync.Mutex
	count      int
	size       int
	stopped    bool
	unanswered sync.WaitGroup
}

// Admit counts a request of size bytes, or refuses it with a [*tooManyRequestsError] or [host.ErrClosed].
func (r *Requests) Admit(size int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.stopped:
		return host.ErrClosed
	case r.count >= maxUnanswered || r.size+size > maxUnansweredBytes:
		return &tooManyRequestsError{}
	}
	r.count++
	r.size += size
	r.unanswered.Add(1)
	return nil
}

// Answered must be called once for each admitted request, with the same size.
func (r *Requests) Answered(size int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count--
	r.size -= size
	r.unanswered.Done()
}

// Stop admits no more requests, and waits until those it admitted are answered.
func (r *Requests) Stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	r.unanswered.Wait()
}

// Lanes keeps a client's requests to one session in their order, and lets no
// session wait for another. A session has a lane, and a goroutine, only while
// work that may block is under way for it. The zero value is ready to use.
type Lanes struct {
	mu      sync.Mutex
	waiting map[host.ID][]func()
}

// Do runs work that does not block: at once, or after what is in the session's lane.
func (l *Lanes) Do(session host.ID, work func()) {
	l.mu.Lock()
	waiting, busy := l.waiting[session]
	if busy {
		l.waiting[session] = append(waiting, work)
	}
	l.mu.Unlock()
	if !busy {
		work()
	}
}

// Go runs work that may block, after what is in the session's lane and beside the caller.
func (l *Lanes) Go(session host.ID, work func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiting == nil {
		l.waiting = map[host.ID][]func(){}
	}
	waiting, busy := l.waiting[session]
	l.waiting[session] = append(waiting, work)
	if !busy {
		go l.run(session)
	}
}

func (l *Lanes) run(session host.ID) {
	for work := l.next(session); work != nil; work = l.next(session) {
		work()
	}
}

// next takes the first work from a lane. If there is none, it removes the lane.
func (l *Lanes) next(session host.ID) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting := l.waiting[session]
	if len(waiting) == 0 {
		delete(l.waiting, session)
		return nil
	}
	work := waiting[0]
	waiting[0] = nil
	l.waiting[session] = waiting[1:]
	return work
}

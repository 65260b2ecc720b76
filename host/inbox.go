package host

import "context"

// Limits on the commands that wait for the store. One command alone may be larger.
const (
	maxSessionInboxBytes = 64 << 20
	maxHostInboxBytes    = 256 << 20

	// commandOverhead is about the memory of a waiting command beside its payload.
	commandOverhead = 1 << 10
)

// task is one thing for a session's loop to do.
type task struct {
	size   int          // about how much it adds to the commit
	decide func(*batch) // optional
	done   func(error)  // optional; called after the commit, or with the reason why there is none

	// endsBatch keeps later tasks out of this one's commit, and delays done until followers have seen that commit.
	endsBatch bool
	// streams says that decide only adds text to a message.
	streams bool
}

// post gives the loop a task, and starts the loop if it is not running.
func (s *Session) post(t task) {
	s.mu.Lock()
	s.inbox = append(s.inbox, t)
	start := !s.looping
	s.looping = true
	s.mu.Unlock()
	if start {
		go s.loop()
	}
}

// takeInbox returns the waiting tasks. If there are none, the caller's loop must end.
func (s *Session) takeInbox() []task {
	s.mu.Lock()
	defer s.mu.Unlock()
	tasks := s.inbox
	s.inbox, s.looping = nil, len(tasks) > 0
	return tasks
}

// onLoop calls f on the loop, between commits and after everything posted before it.
func (s *Session) onLoop(ctx context.Context, f func()) error {
	done := make(chan error, 1)
	s.post(task{endsBatch: true, done: func(err error) {
		if err == nil {
			f()
		}
		done <- err
	}})
	return await(ctx, done)
}

// later is onLoop without the wait. If the session closes first, f is not called.
func (s *Session) later(f func()) {
	s.post(task{endsBatch: true, done: func(err error) {
		if err == nil {
			f()
		}
	}})
}

// reserveInbox counts a command against the limits, or refuses it with a [*BackpressuredError].
func (s *Session) reserveInbox(size int) error {
	size += commandOverhead
	s.mu.Lock()
	defer s.mu.Unlock()
	hostBytes := s.host.inboxBytes.Load()
	sessionFull := s.inboxBytes > 0 && s.inboxBytes+size > maxSessionInboxBytes
	hostFull := hostBytes > 0 && hostBytes+int64(size) > maxHostInboxBytes
	if sessionFull || hostFull {
		return &BackpressuredError{Unstored: true}
	}
	s.inboxBytes += size
	s.host.inboxBytes.Add(int64(size))
	return nil
}

func (s *Session) releaseInbox(size int) {
	size += commandOverhead
	s.mu.Lock()
	s.inboxBytes -= size
	s.mu.Unlock()
	s.host.inboxBytes.Add(-int64(size))
}

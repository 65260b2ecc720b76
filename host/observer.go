package host

import (
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

// Observer is told what a host does, from many goroutines. Its methods must not block.
type Observer interface {
	// Answered reports a command or an open, with the error that refused it.
	Answered(method event.Method, replayed bool, err error, took time.Duration)
	Committed(events, bytes int)
	// Loaded reports the replay of a stored session.
	Loaded(events int, took time.Duration)
	TurnEnded(terminal event.Status)
	// Sessions and PendingApprovals report changes in the number of each.
	Sessions(delta int)
	PendingApprovals(delta int)
	AppendFailed()
	CorruptionFound()
}

// RecoveryObserver is an [Observer] that is also told how work is kept going.
type RecoveryObserver interface {
	// TookOver reports a load that carried on a turn whose host had died.
	TookOver()
	// Adopted reports a session that the host loaded for its pool, without being asked.
	Adopted()
	LeaseLost()
	// OutcomeUnknown reports a call that may have had its effect, and has no result.
	OutcomeUnknown()
	CompactionEnded(status event.Status)
}

// CommitObserver is an [Observer] that is also given each commit. The commit's state and events
// hold users' text, are valid only during the call, and must not be changed.
type CommitObserver interface {
	ObserveCommit(stored.Commit)
}

type noObserver struct{}

func (noObserver) Answered(event.Method, bool, error, time.Duration) {}
func (noObserver) Committed(int, int)                                {}
func (noObserver) Loaded(int, time.Duration)                         {}
func (noObserver) TurnEnded(event.Status)                            {}
func (noObserver) Sessions(int)                                      {}
func (noObserver) PendingApprovals(int)                              {}
func (noObserver) AppendFailed()                                     {}
func (noObserver) CorruptionFound()                                  {}
func (noObserver) TookOver()                                         {}
func (noObserver) Adopted()                                          {}
func (noObserver) LeaseLost()                                        {}
func (noObserver) OutcomeUnknown()                                   {}
func (noObserver) CompactionEnded(event.Status)                      {}

func (h *Host) recoveryObserver() RecoveryObserver {
	if observer, ok := h.cfg.Observer.(RecoveryObserver); ok {
		return observer
	}
	return noObserver{}
}

// monitor is a host's [stored.Monitor]. Its Committed is the one hook from which all that is told of stored events derives.
type monitor struct{ host *Host }

func (m monitor) AppendFailed(ID, error) { m.host.cfg.Observer.AppendFailed() }
func (m monitor) CorruptionFound()       { m.host.cfg.Observer.CorruptionFound() }

func (m monitor) CacheFailed(session ID, err error) {
	m.host.cfg.Logger.Warn("a cache was not written, so the next load will be slower", "session", session, "error", err)
}

func (m monitor) Committed(commit stored.Commit) {
	h := m.host
	h.suspects.review(commit.State)
	h.cfg.Observer.Committed(len(commit.Events), commit.Bytes)
	if h.cfg.Tracer != nil {
		h.cfg.Tracer.Ended(&commit.State.Header, commit.Spans)
	}
	if observer, ok := h.cfg.Observer.(CommitObserver); ok {
		observer.ObserveCommit(commit)
	}
	for _, e := range commit.Events {
		h.logIncident(commit, e)
		if fold.CallLeftUnknown(e) != nil {
			h.recoveryObserver().OutcomeUnknown()
		}
		switch e := e.(type) {
		case *event.TurnEnded:
			h.cfg.Observer.TurnEnded(e.Terminal)
		case *event.TurnSuspended:
			if e.Crash {
				h.recoveryObserver().TookOver()
			}
		case *event.ItemEnded:
			if e.Type == event.Compaction {
				h.recoveryObserver().CompactionEnded(e.Status)
			}
		}
	}
}

func (h *Host) observeAnswer(method event.Method, replayed bool, err error, began time.Time) {
	h.cfg.Observer.Answered(method, replayed, err, h.cfg.Clock.Now().Sub(began))
}

// observePending tells the observer if a loaded session has begun or ceased to wait for an approval.
func (h *Host) observePending(before, after *Summary) {
	switch {
	case after.ApprovalPending && !before.ApprovalPending:
		h.cfg.Observer.PendingApprovals(1)
	case before.ApprovalPending && !after.ApprovalPending:
		h.cfg.Observer.PendingApprovals(-1)
	}
}

package host

import (
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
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

// observeStored tells the observer what a commit has stored.
func (h *Host) observeStored(commit eventlog.Commit, events []event.Event) {
	h.cfg.Observer.Committed(commit.Count, len(commit.Payload))
	for _, e := range events {
		switch e := e.(type) {
		case *event.TurnEnded:
			h.cfg.Observer.TurnEnded(e.Terminal)
		case *event.TurnSuspended:
			if e.Crash {
				h.recoveryObserver().TookOver()
			}
		case *event.ItemEnded:
			if e.OutcomeUnknown {
				h.recoveryObserver().OutcomeUnknown()
			}
			if e.Type == event.Compaction {
				h.recoveryObserver().CompactionEnded(e.Status)
			}
		}
	}
}

func (h *Host) observeAnswer(method event.Method, replayed bool, err error, began time.Time) {
	h.cfg.Observer.Answered(method, replayed, err, h.cfg.Clock.Now().Sub(began))
}

// reportCorruption returns err, having told the observer if it is corruption.
func (h *Host) reportCorruption(err error) error {
	if is[*CorruptError](err) {
		h.cfg.Observer.CorruptionFound()
	}
	return err
}

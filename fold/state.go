// Package fold holds every rule of a session, as pure functions.
//
// [State.Apply] folds one logged event into the state. [Decide] turns a client's
// command into events, and [Record] does the same for a runner's report. [Create],
// [Recover] and [Fork] return the events that open a session. [State.Work] says
// what the runner should do next.
//
// These functions change a State only by applying the events that they return, so
// a live state always equals the replay of its log. Nothing here touches a clock,
// a random source, a file, a lock or a goroutine.
package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// State is what is live in a session. It never holds the transcript. The zero
// value is the state before the first event.
//
// Its encoding is stored in checkpoints: add fields, never change them.
type State struct {
	Header   Header    `json:"header"`
	Creation *Creation `json:"birth"`

	Settings event.Settings     `json:"settings"`
	Effort   event.Effort       `json:"effort"`
	Usage    event.Usage        `json:"usage"`
	Context  event.ContextUsage `json:"context"` // as last measured

	Turn   *Turn              `json:"turn"`
	Queue  []event.TurnQueued `json:"queue"`
	Grants []Grant            `json:"grants"`

	// Wait holds up all of the running turn or compaction, and Failures counts the attempts that led to it.
	Wait     *Wait    `json:"wait"`
	Failures Failures `json:"failures"`

	Guard     event.Guard     `json:"guard"`
	Unsettled []UnsettledCall `json:"unsettled"`
	// Done holds the effects that a child has had for its parent's call. The parent guards them if the child does not complete.
	Done event.Guard `json:"done"`

	CompactionWanted event.ID    `json:"compactionWanted"` // the command that asked
	Compaction       *event.Item `json:"compaction"`
	Boundary         Boundary    `json:"boundary"`

	// Replaced holds the turns that are no longer part of the conversation.
	Replaced Spans `json:"replaced"`

	Outbox []Feed `json:"outbox"`

	Items       int       `json:"items"`      // in the transcript
	LastIdleSeq event.Seq `json:"quiet"`      // the last position with nothing under way
	Floor       event.Seq `json:"floor"`      // events before it are pruned
	Checkpoint  event.Seq `json:"checkpoint"` // where the log's base is
	Kept        event.Seq `json:"kept"`       // events before it can be freed

	Ledger Ledger `json:"-"`

	intake *event.CommandReceived // open only within a commit
	moves  []turnMove             // kept only by [Salvage]
}

// Creation is the start or fork that made the session. It keeps what that command was answered with, for its retries.
type Creation struct {
	Command   event.ID        `json:"command"`
	Signature event.Signature `json:"signature"`
	Header    Header          `json:"header"`
	Effort    event.Effort    `json:"effort"`
	Usage     event.Usage     `json:"usage"`
}

// Boundary is the latest completed compaction. The zero value is none.
type Boundary struct {
	// ContextFrom is where a fold of the model's context must start. That is the compaction's
	// end, or if it lies inside a turn, the start of that turn, whose prompt it keeps.
	ContextFrom event.Seq `json:"contextFrom"`

	Started event.Seq `json:"started"`
	Ended   event.Seq `json:"ended"`
	Items   int       `json:"items"` // in the transcript before it
	Turns   int       `json:"turns"` // that it summarises
}

// Grant covers one tool from one source for the rest of a session.
type Grant struct {
	Tool   string `json:"tool"`
	Source string `json:"source"`
}

// Waiting returns the request that the session is parked on, or nil.
func (s *State) Waiting() *Request {
	if s.Turn == nil {
		return nil
	}
	return s.Turn.Waiting
}

// Busy reports whether a turn or a compaction is under way.
func (s *State) Busy() bool { return s.Turn != nil || s.Compaction != nil }

// Working reports whether the turn or compaction that is under way needs a host now, and does not only wait.
func (s *State) Working() bool {
	t := s.Turn
	switch {
	case s.Wait != nil:
		return false
	case t == nil || len(t.Calls) == 0:
		return s.Busy()
	}
	return t.nextToGate() != nil || t.hasCall(t.hasWork)
}

// openCall returns the running turn's call that is the given item, or nil. The result is valid until the next event.
func (s *State) openCall(item event.ID) *OpenCall {
	if s.Turn == nil {
		return nil
	}
	return s.Turn.Call(item)
}

// Unfinished reports whether a turn is running, parked or queued.
func (s *State) Unfinished() bool { return s.Turn != nil || len(s.Queue) > 0 }

// WaitingSince returns since when a person has been awaited in this session, or zero.
// The requests of a turn that a parent's call started count as the parent's, where they are answered.
func (s *State) WaitingSince() event.Time {
	if w := s.Waiting(); w != nil && !s.runsParentsCall() {
		return max(1, w.Time)
	}
	return 0
}

// Copy returns the state without its ledger. Later events do not change the copy.
func (s *State) Copy() *State {
	c := *s
	c.Ledger = Ledger{}
	c.Queue = slices.Clone(s.Queue)
	c.Unsettled = slices.Clone(s.Unsettled)
	c.Outbox = slices.Clone(s.Outbox)
	c.Grants = slices.Clip(s.Grants)
	c.Header.Pins = slices.Clip(s.Header.Pins)
	if s.Turn != nil {
		c.Turn = s.Turn.clone()
	}
	return &c
}

// backlog returns the number and size of queued turns and unread steers.
func (s *State) backlog() (count, size int) {
	for i := range s.Queue {
		count, size = count+1, size+s.Queue[i].Size()
	}
	if s.Turn != nil {
		for i := range s.Turn.Unread {
			if unread := &s.Turn.Unread[i]; unread.Steered {
				count, size = count+1, size+unread.Input.Size()
			}
		}
	}
	return count, size
}

// entryOverhead is about the memory that an entry of a list takes beside its text.
const entryOverhead = 256

// Size estimates the bytes of memory that the state holds.
func (s *State) Size() int64 {
	count, size := s.backlog()
	size += s.Ledger.size() + (count+len(s.Grants)+len(s.Outbox))*entryOverhead + s.Header.size()
	const perSpan = 16
	size += guardSize(s.Guard) + guardSize(s.Done) + len(s.Replaced)*perSpan
	for i := range s.Unsettled {
		size += entryOverhead + len(s.Unsettled[i].Call.Args)
	}
	if s.Settings.Prompt != nil {
		size += len(*s.Settings.Prompt)
	}
	if s.Turn != nil {
		size += s.Turn.size()
	}
	return int64(size)
}

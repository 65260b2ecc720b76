package fold

import (
	"cmp"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// ErrSnapshot reports bytes that are not a snapshot of a possible state.
var ErrSnapshot = errors.New("the snapshot is malformed")

// CacheVersion marks cached states and headers. It must rise whenever a release folds an
// existing log into a different state, so that the caches of earlier releases are rebuilt.
const CacheVersion = 3

// Snapshot is a state at one position. It shares nothing that later events
// change, so it can be encoded while the session goes on.
//
// It is stored in two parts. Its base is the ledger's sorted rows, which are
// many and seldom change. The rest is small, and records the size of its base.
// A ledger only grows, so within one log that size identifies the base.
type Snapshot struct {
	stored storedSnapshot
	base   []byte
}

// storedSnapshot is the part of a snapshot that is encoded.
type storedSnapshot struct {
	State       State                  `json:"state"`
	BaseSize    int                    `json:"baseSize"`
	Recent      []byte                 `json:"recent"`
	Large       []event.CommandSettled `json:"large"`
	Resolutions []Resolution           `json:"resolutions"`
}

// Snapshot captures the state, which must be at the end of a commit or at LastIdleSeq.
// Its cost does not depend on the size of the ledger.
func (s *State) Snapshot() *Snapshot {
	l := &s.Ledger
	return &Snapshot{storedSnapshot{*s.Copy(), len(l.sorted), l.recent, l.largeAnswers.list, l.resolutions.list}, l.sorted}
}

// Header returns the header of the captured state.
func (s *Snapshot) Header() *Header { return &s.stored.State.Header }

// Base returns the part that [Restore] needs beside the encoding.
func (s *Snapshot) Base() []byte { return s.base }

// Merge moves the recent rows into the base, and reports whether it did. It waits
// until they are a sixteenth of the base, so that all merges together cost time
// in proportion to the ledger.
func (s *Snapshot) Merge() bool {
	if len(s.stored.Recent) < max(256*rowSize, len(s.base)/16) {
		return false
	}
	s.base = mergeRows(s.base, s.stored.Recent)
	s.stored.BaseSize, s.stored.Recent = len(s.base), nil
	return true
}

// Encode returns all but the base.
func (s *Snapshot) Encode() []byte { return codec.Marshal(&s.stored) }

// EncodeWhole returns an encoding that needs no base. Equal states give equal bytes.
func (s *Snapshot) EncodeWhole() []byte {
	whole := s.stored
	whole.BaseSize, whole.Recent = 0, mergeRows(s.base, whole.Recent)
	return codec.Marshal(&whole)
}

// Restore returns the state that data encodes, and keeps the base that it asks for.
// With a nil base function it leaves the ledger out: such a state folds later
// events and serves reads, but must not decide commands.
func Restore(data []byte, base func() []byte) (*State, error) {
	var in storedSnapshot
	if err := codec.Unmarshal(data, &in); err != nil {
		return nil, errors.Join(ErrSnapshot, err)
	}
	s := &in.State
	if !s.isConsistent() || len(in.Recent)%rowSize != 0 || in.BaseSize%rowSize != 0 {
		return nil, ErrSnapshot
	}
	// Format 1 has no compaction inside a turn, and so no separate start of the context.
	s.Boundary.ContextFrom = cmp.Or(s.Boundary.ContextFrom, s.Boundary.Ended)
	if base == nil {
		return s, nil
	}
	if in.BaseSize != 0 {
		s.Ledger.sorted = slices.Clip(base())
		if len(s.Ledger.sorted) != in.BaseSize {
			return nil, ErrSnapshot
		}
	}
	s.Ledger.addRows(in.Recent)
	for _, answer := range in.Large {
		s.Ledger.addLarge(answer)
	}
	for _, resolution := range in.Resolutions {
		s.Ledger.resolve(resolution)
	}
	if w := s.Waiting(); w != nil && s.Ledger.isResolved(w.ID()) {
		return nil, ErrSnapshot
	}
	return s, nil
}

// RestoreCheckpoint returns the state that a checkpoint holds, which must be a log's base.
func RestoreCheckpoint(c *event.Checkpoint) (*State, error) {
	s, err := Restore(c.State, func() []byte { return nil })
	if err == nil && (s.Header.Seq+1 != c.KeptFrom() || s.Busy()) {
		return nil, ErrSnapshot
	}
	return s, err
}

// isConsistent reports whether a decoded state has the properties that the rest of this package relies on without checking.
func (s *State) isConsistent() bool {
	if s.Creation == nil || !s.Header.Mode.Mode.Valid() {
		return false
	}
	if s.Header.Seq == 0 || s.Header.Seq > event.MaxSeq || slices.ContainsFunc(s.Header.Pins, func(pin event.Pin) bool { return checkPin(pin) != nil }) {
		return false
	}
	if c := s.Compaction; c != nil && c.Type != event.Compaction {
		return false
	}
	if s.Wait != nil && !s.Busy() {
		return false
	}
	t := s.Turn
	return t == nil || t.isConsistent() && (s.Compaction == nil || len(t.Messages)+len(t.Calls) == 0)
}

func (t *Turn) isConsistent() bool {
	if n := len(t.Messages); n > 2 || n == 2 && t.Messages[0].Type == t.Messages[1].Type {
		return false
	}
	for _, message := range t.Messages {
		if message.Type != event.AgentMessage && message.Type != event.Reasoning || message.Turn != t.ID {
			return false
		}
	}
	seen := map[event.ID]bool{{}: true} // No call has the zero id.
	front := len(t.Calls)
	if !t.hasCall(func(call *OpenCall) bool { return call.Item.Call == nil }) {
		front = len(t.frontCalls())
	}
	for i, call := range t.Calls {
		if call.Item.Call == nil || call.Item.Type != event.ToolCall || call.Item.Turn != t.ID || seen[call.Item.ID] {
			return false
		}
		if (i >= front && (!call.isReadyForGate() || call.CutShort)) || !call.isConsistent() {
			return false
		}
		seen[call.Item.ID] = true
	}
	w := t.Waiting
	return w == nil || (w.Approval == nil) != (w.Prompt == nil) && t.mayAsk(w)
}

// isConsistent reports whether the call is at only one stage, and at one that its type has.
func (c *OpenCall) isConsistent() bool {
	if c.isChild() {
		return !c.Reconciling
	}
	return !c.Running || c.Wait == nil && !c.Reconciling
}

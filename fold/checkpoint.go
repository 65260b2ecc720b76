package fold

import (
	"cmp"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// A pruned log has three parts:
//
//	1                Kept                      Floor                head
//	|---- freed -----|--- stored, not served ---|------ served ------|
//
// The middle part holds what the model's context is still folded from. It is
// empty once a compaction has replaced all of that. The checkpoint that holds
// the state just before Kept is the log's base.

// KeptFrom returns the position of the first event that the log must still hold.
func (s *State) KeptFrom() event.Seq { return max(1, s.Kept) }

// ContextStart returns the position of the first event that the model's context is folded from.
func (s *State) ContextStart() event.Seq {
	return max(1, cmp.Or(s.Boundary.ContextFrom, s.Boundary.Ended))
}

func (s *State) applyCheckpoint(seq event.Seq, c *event.Checkpoint) rule {
	if c.Floor > s.LastIdleSeq+1 || c.Kept > c.Floor {
		return "a prune hides nothing that is under way, and frees nothing that is still served"
	}
	s.Floor = max(s.Floor, c.Floor)
	if c.IsBase() && c.KeptFrom() >= s.Kept {
		s.Kept = c.KeptFrom()
		s.Checkpoint = seq
	}
	s.forgetPreviews()
	return noneBroken
}

// forgetPreviews drops the state's copies of the first prompt and of past calls' arguments, which every prune removes.
func (s *State) forgetPreviews() {
	s.Guard, s.Done = withoutArgs(s.Guard), withoutArgs(s.Done)
	s.Header.forgetPreview()
	if s.Creation != nil {
		creation := *s.Creation // Copies of the state share the old one.
		creation.Header.forgetPreview()
		s.Creation = &creation
	}
}

func (h *Header) forgetPreview() {
	h.Preview = ""
	h.PreviewCut = false
	h.PreviewAt = 0
}

// NewBase returns the checkpoint of a log that is served from floor and stored
// from just after the given state, which it changes.
func NewBase(before *State, floor event.Seq) *event.Checkpoint {
	before.forgetPreviews()
	return &event.Checkpoint{Floor: floor, Kept: before.Header.Seq + 1, State: before.Snapshot().EncodeWhole()}
}

// RestoreBase is [RestoreCheckpoint] for a state that will be stored again. It
// refuses one with a field that would be lost, with a [*codec.UnknownFieldError].
func RestoreBase(base *event.Checkpoint) (*State, error) {
	if unknown, ok := errors.AsType[*codec.UnknownFieldError](codec.UnmarshalStrict(base.State, &storedSnapshot{})); ok {
		return nil, unknown
	}
	return RestoreCheckpoint(base)
}

// CheckImported refuses an event from outside that holds a value which no
// session could have logged. [State.Apply] checks that it may stand where it does.
func CheckImported(e event.Event) error {
	if err := event.CheckEnums(e); err != nil {
		return err
	}
	c, ok := e.(*event.Checkpoint)
	if !ok || !c.IsBase() {
		return nil
	}
	s, err := RestoreBase(c)
	if err != nil {
		return err
	}
	for row := range slices.Chunk(s.Ledger.recent, rowSize) {
		if _, answer, _ := s.Ledger.find(event.ID(row)); !answer.Outcome.Valid() {
			return ErrSnapshot
		}
	}
	return codec.For[storedSnapshot]().CheckEnums(&s.Snapshot().stored, codec.UnsetAnywhere)
}

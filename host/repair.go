package host

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// ErrNothingReadable reports a session of which no event can be salvaged.
var ErrNothingReadable = errors.New("no event of the session can be read: restore a backup, or delete it")

// Repaired says what [Host.Repair] made and what it could not keep.
type Repaired struct {
	Session ID // the new one
	Turns   int
	Kept    int // events

	Damage   []eventlog.Origin // where bytes were unreadable
	Lost     []Span            // positions in the original that were unreadable; damage at its end has none
	Dropped  int               // readable events that made no sense without the lost ones
	Unqueued int               // turns that were waiting, which the copy does not run
}

// Span is a run of positions, both ends included.
type Span struct{ First, Last event.Seq }

// Repair copies all that is readable of a session into a new one, without its
// grants and queue, and leaves the original alone. Whatever was recorded in the lost
// events is not in the copy: a pin, a mode change, or the memory of a command id.
func (h *Host) Repair(ctx context.Context, id ID) (*Repaired, error) {
	if err := h.requireDurable("repair"); err != nil {
		return nil, err
	}
	salvager, ok := h.cfg.Store.(eventlog.Salvager)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	fork := fold.ForkOf{Open: fold.Open{Command: NewID()}, Source: id}
	r := &repair{Repaired: Repaired{Session: SessionFor(fork.Command)}, state: &fold.State{}, env: h.env()}
	for record, err := range salvageRecords(ctx, salvager, id, func(eventlog.Origin) {}) {
		if err != nil {
			return nil, err
		}
		if checkpoint, ok := record.Event.(*event.Checkpoint); ok {
			if state, err := fold.RestoreCheckpoint(checkpoint); err == nil {
				r.state, r.base = state, checkpoint
			}
		}
	}
	records := salvageRecords(ctx, salvager, id, func(at eventlog.Origin) { r.Damage = append(r.Damage, at) })
	err := h.store(ctx, r.Session, r.state, func(yield func(eventlog.Record, error) bool) {
		if err := r.copy(records, fork, yield); err != nil {
			yield(eventlog.Record{}, err)
		}
	})
	if err != nil {
		return nil, err
	}
	r.Turns = r.state.Header.Turns
	return &r.Repaired, nil
}

// salvageRecords also passes over commits that are intact and do not decode.
func salvageRecords(ctx context.Context, salvager eventlog.Salvager, id ID, damaged func(eventlog.Origin)) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		for commit, failure := range salvager.Salvage(ctx, id, damaged) {
			for record, err := range eventlog.Decode(id, func(one func(eventlog.Commit, error) bool) { one(commit, failure) }) {
				if failure == nil && is[*CorruptError](err) {
					damaged(commit.Origin)
				} else if !yield(record, err) || err != nil {
					return
				}
			}
		}
	}
}

type repair struct {
	Repaired
	state *fold.State
	base  *event.Checkpoint
	env   fold.Env
}

func (r *repair) copy(records eventlog.Records, fork fold.ForkOf, yield func(eventlog.Record, error) bool) error {
	write := func(events []event.Event, commit event.Seq, at event.Time) bool {
		for i, e := range events {
			seq := r.state.Header.Seq - event.Seq(len(events)-1-i)
			if !yield(eventlog.Record{Record: event.Record{Seq: seq, Time: at, Event: e}, Commit: commit}, nil) {
				return false
			}
		}
		return true
	}
	next := r.state.Header.Seq + 1
	for record, err := range records {
		if err != nil {
			return err
		}
		if record.Seq < next {
			continue
		}
		if record.Seq > next {
			r.Lost = append(r.Lost, Span{next, record.Seq - 1})
		}
		next = record.Seq + 1
		events, kept := fold.Salvage(r.state, record.Record, r.env)
		if _, replaced := record.Event.(*event.Checkpoint); kept || replaced {
			r.Kept++
		} else {
			r.Dropped++
		}
		if !write(events, record.Commit, record.Time) {
			return nil
		}
	}
	if r.Kept == 0 {
		return ErrNothingReadable
	}
	r.Unqueued = len(r.state.Queue)
	write(fold.EndSalvage(r.state, r.base, fork, r.env), next, r.env.Now)
	return nil
}

package stored

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// ErrNothingReadable reports a session of which no event can be salvaged.
var ErrNothingReadable = errors.New("no event of the session can be read: restore a backup, or delete it")

// Repaired says what a repair made and what it could not keep.
type Repaired struct {
	Session event.ID // the new one
	Turns   int
	Kept    int // events

	Damage   []eventlog.Origin // where bytes were unreadable
	Lost     []Span            // positions in the original that were unreadable; damage at its end has none
	Dropped  int               // readable events that made no sense without the lost ones
	Unqueued int               // turns that were waiting, which the copy does not run
}

// Span is a run of positions, both ends included.
type Span struct{ First, Last event.Seq }

// Repair copies all that is readable of a session into the new one that command makes, and leaves the original alone.
func (s *Source) Repair(ctx context.Context, id, command event.ID, env fold.Env) (*Repaired, error) {
	salvager := s.Store.Abilities().Salvager
	if salvager == nil {
		return nil, errors.ErrUnsupported
	}
	for {
		r := &repair{source: id, salvager: salvager, state: &fold.State{}, env: env}
		r.fork = fold.ForkOf{Open: fold.Open{Command: command}, Source: id}
		r.Session = fold.SessionFor(r.fork.Command)
		err := r.survey(ctx)
		if err == nil {
			err = s.createFromRecords(ctx, r.Session, r.state, func(yield func(eventlog.Record, error) bool) {
				if err := r.copy(ctx, yield); err != nil {
					yield(eventlog.Record{}, err)
				}
			})
		}
		if err == nil {
			r.Turns = r.state.Header.Turns
			return &r.Repaired, nil
		}
		if !errors.Is(err, errLogChanged) && !r.prunedMeanwhile(ctx) {
			return nil, err
		}
	}
}

// errLogChanged reports that what looked like damage may be the work of a prune or a writer beside the repair.
var errLogChanged = errors.New("the log changed while it was being repaired")

// repair is one attempt to salvage a session. It reads the log twice, without a lease.
type repair struct {
	Repaired
	source   event.ID
	salvager eventlog.Salvager
	fork     fold.ForkOf
	env      fold.Env
	state    *fold.State // of the copy

	// What the first reading found.
	start          event.Seq         // of the first readable commit
	floor          event.Seq         // the first event that the source serves
	base           *event.Checkpoint // that the copy starts from, or nil
	damageSurveyed map[eventlog.Origin]bool
}

// records yields what is readable of the source. It also passes over commits that are intact and do not decode.
func (r *repair) records(ctx context.Context, damaged func(eventlog.Origin)) eventlog.Records {
	return func(yield func(eventlog.Record, error) bool) {
		for commit, failure := range r.salvager.Salvage(ctx, r.source, damaged) {
			only := func(yield func(eventlog.Commit, error) bool) { yield(commit, failure) }
			for record, err := range eventlog.DecodeStrict(r.source, only) {
				if failure == nil && is[*eventlog.CorruptError](err) {
					damaged(commit.Origin)
					continue
				}
				if !yield(record, err) || err != nil {
					return
				}
			}
		}
	}
}

// survey finds out how the source was pruned, and so which state the copy starts from.
func (r *repair) survey(ctx context.Context) error {
	r.start = r.firstReadable(ctx)
	r.damageSurveyed = map[eventlog.Origin]bool{}
	for record, err := range r.records(ctx, func(at eventlog.Origin) { r.damageSurveyed[at] = true }) {
		if err != nil {
			return err
		}
		checkpoint, ok := record.Event.(*event.Checkpoint)
		if !ok {
			continue
		}
		r.floor = max(r.floor, checkpoint.Floor)
		state, err := fold.RestoreBase(checkpoint)
		if is[*codec.UnknownFieldError](err) {
			return err
		}
		if err == nil && state.Header.Seq >= r.state.Header.Seq {
			r.state = state
			r.base = fold.NewBase(state, checkpoint.Floor)
			r.base.Context = checkpoint.Context
		}
	}
	return nil
}

// firstReadable returns the position of the source's first readable commit, or 0.
func (r *repair) firstReadable(ctx context.Context) event.Seq {
	for commit, err := range r.salvager.Salvage(ctx, r.source, func(eventlog.Origin) {}) {
		if err == nil {
			return commit.First
		}
	}
	return 0
}

// prunedMeanwhile reports whether a prune has freed part of the source since the attempt began.
func (r *repair) prunedMeanwhile(ctx context.Context) bool {
	return ctx.Err() == nil && r.firstReadable(ctx) != r.start
}

// copy yields the events of the new session.
func (r *repair) copy(ctx context.Context, yield func(eventlog.Record, error) bool) error {
	next := r.state.Header.Seq + 1 // in the source
	floor := next                  // in the copy, whose positions differ after a loss
	for record, err := range r.records(ctx, func(at eventlog.Origin) { r.Damage = append(r.Damage, at) }) {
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
		if _, isCheckpoint := record.Event.(*event.Checkpoint); kept || isCheckpoint {
			r.Kept++
		} else {
			r.Dropped++
		}
		if record.Seq < r.floor {
			floor = r.state.Header.Seq + 1
		}
		more := yieldApplied(yield, r.state, events, record.Commit, record.Time)
		if !more {
			return nil
		}
	}
	newDamage := slices.ContainsFunc(r.Damage, func(at eventlog.Origin) bool { return !r.damageSurveyed[at] })
	if newDamage || r.prunedMeanwhile(ctx) {
		return errLogChanged
	}
	if r.Kept == 0 {
		return ErrNothingReadable
	}
	r.Unqueued = len(r.state.Queue)
	ending := fold.EndSalvage(r.state, r.checkpoint(floor), r.fork, r.env)
	yieldApplied(yield, r.state, ending, next, r.env.Now)
	return nil
}

// checkpoint returns what prunes the copy as the source was pruned, or nil if it never was.
func (r *repair) checkpoint(floor event.Seq) *event.Checkpoint {
	if floor == 1 {
		return nil
	}
	checkpoint := cmp.Or(r.base, &event.Checkpoint{})
	checkpoint.Floor = floor
	return checkpoint
}

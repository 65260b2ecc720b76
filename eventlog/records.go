package eventlog

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// Record is a decoded event and the commit that it came from.
type Record struct {
	event.Record
	Commit event.Seq // the position of that commit's first event
	Origin Origin
}

// Records is a run of records that ends at its first error.
type Records = iter.Seq2[Record, error]

// Forward yields a session's events from position from through position to.
func Forward(ctx context.Context, session event.ID, log Reader, from, to event.Seq) Records {
	return between(Decode(session, log.Forward(ctx, from)), from, to)
}

// ForwardStrict is Forward for events that will be stored again. A field that
// this release does not know, and would drop, is a [*codec.UnknownFieldError].
func ForwardStrict(ctx context.Context, session event.ID, log Reader, from, to event.Seq) Records {
	return between(DecodeStrict(session, log.Forward(ctx, from)), from, to)
}

// between yields the records from position from through position to.
func between(records Records, from, to event.Seq) Records {
	return func(yield func(Record, error) bool) {
		if from > to {
			return
		}
		records(func(record Record, err error) bool {
			if err == nil && record.Seq < from {
				return true
			}
			wantsMore := yield(record, err)
			return wantsMore && record.Seq < to
		})
	}
}

// Backward yields a session's events from position from down to the oldest.
func Backward(ctx context.Context, session event.ID, log Reader, from event.Seq) Records {
	return func(yield func(Record, error) bool) {
		decode(session, log.Backward(ctx, from), event.Decoder{}, slices.Backward, func(record Record, err error) bool {
			if record.Seq > from {
				return true
			}
			return yield(record, err)
		})
	}
}

// Decode yields the events of commits. A payload that does not decode is a
// [*CorruptError], unless a newer release wrote it.
func Decode(session event.ID, commits Commits) Records {
	return func(yield func(Record, error) bool) { decode(session, commits, event.Decoder{}, slices.All, yield) }
}

// DecodeStrict is Decode with the errors of [ForwardStrict].
func DecodeStrict(session event.ID, commits Commits) Records {
	return func(yield func(Record, error) bool) {
		decode(session, commits, event.Decoder{Strict: true}, slices.All, yield)
	}
}

// eventOrder yields the events of one commit, forwards or backwards.
type eventOrder func([]event.Event) iter.Seq2[int, event.Event]

func decode(session event.ID, commits Commits, decoder event.Decoder, order eventOrder, yield func(Record, error) bool) {
	var events []event.Event
	for commit, err := range commits {
		if err == nil {
			events, err = decoder.Decode(events[:0], commit.Payload, commit.Count)
			err = classifyDecodeError(session, commit, err)
		}
		if err != nil {
			yield(Record{}, err)
			return
		}
		for i, e := range order(events) {
			if !yield(Record{event.Record{Seq: commit.First + event.Seq(i), Time: commit.Time, Event: e}, commit.First, commit.Origin}, nil) {
				return
			}
		}
	}
}

// classifyDecodeError tells what a newer release wrote from damage.
func classifyDecodeError(session event.ID, commit Commit, err error) error {
	if err == nil {
		return nil
	}
	_, newerKind := errors.AsType[*event.UnknownKindError](err)
	_, newerField := errors.AsType[*codec.UnknownFieldError](err)
	if newerKind || newerField {
		return fmt.Errorf("session %s: %w", session, err)
	}
	return &CorruptError{session, commit.Origin, err}
}

// Encode turns consecutive records back into commits, one for each run that shares a Commit.
func Encode(records Records) Commits {
	return func(yield func(Commit, error) bool) {
		var encoder event.Encoder
		var first Record
		openCommit := func() Commit {
			return Commit{First: first.Seq, Count: encoder.Count(), Time: first.Time, Payload: encoder.Payload()}
		}
		for record, err := range records {
			if err != nil {
				yield(Commit{}, err)
				return
			}
			if encoder.Count() > 0 && (record.Commit != first.Commit || record.Time != first.Time) {
				if !yield(openCommit(), nil) {
					return
				}
				encoder.Reset()
			}
			if encoder.Count() == 0 {
				first = record
			}
			encoder.Add(record.Event)
		}
		if encoder.Count() > 0 {
			yield(openCommit(), nil)
		}
	}
}

package postgres

import (
	"context"
	"errors"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Salvage implements [eventlog.Salvager].
func (s *Store) Salvage(ctx context.Context, session event.ID, damaged func(eventlog.Origin)) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		if err := s.salvage(ctx, session, damaged, yield); err != nil {
			yield(eventlog.Commit{}, err)
		}
	}
}

func (s *Store) salvage(ctx context.Context, session event.ID, damaged func(eventlog.Origin), yield func(eventlog.Commit, error) bool) error {
	found, err := s.lookUp(ctx, s.reads, session)
	if err != nil {
		return err
	}
	r := s.newReader(session, found.ID, found.Head)
	next, err := r.Floor(ctx)
	if err != nil {
		return err
	}
	for row, err := range r.rowsUpTo(ctx, found.Head) {
		if err != nil {
			return err
		}
		expected := next
		next = event.Seq(row.last) + 1
		commit, err := r.parse(row)
		if corrupt, ok := errors.AsType[*eventlog.CorruptError](err); ok {
			damaged(corrupt.Origin)
			continue
		}
		if err != nil {
			return err
		}
		if commit.First > expected {
			damaged(originOf(int64(expected)))
		}
		if !yield(commit, nil) {
			return nil
		}
	}
	if next <= found.Head {
		damaged(originOf(int64(next)))
	}
	return nil
}

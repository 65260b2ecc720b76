package sim

import (
	"cmp"
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// scheduledLog is a leased log, with each write left to the schedule.
type scheduledLog struct {
	eventlog.Log
	process *process
	session *session
}

// lease notes that p now holds a session.
func (p *process) lease(s *session, log eventlog.Log) eventlog.Log {
	if s.holder != nil {
		p.world.violated("%s is leased by %s and by %s", s, s.holder, p)
	}
	s.holder, s.changed = p, true
	s.leases++
	if s.setBackIn != p {
		s.setBackIn = nil
	}
	return scheduledLog{log, p, s}
}

func (l scheduledLog) call(kind storeCallKind, perform func() error) error {
	return l.process.callStore(kind, l.session.id, perform)
}

func (l scheduledLog) Append(ctx context.Context, commit eventlog.Commit) error {
	w, s := l.process.world, l.session
	return l.call(appendCall, func() error {
		if commit.First != s.head()+1 {
			w.violated("%s ends at position %d, and is given a commit at %d", s, s.head(), commit.First)
		}
		if s.deleted {
			return l.appendBehindFence(ctx, commit)
		}
		events := w.extend(s, commit)
		w.note("%s: %s appends %s", s, l.process, describe(events))
		wasCarriedOn := s.isLoaded && s.lostBy == nil && s.model.turn != nil && s.model.turn.Continues
		isChildStage := s.hasChildStage(events)
		w.reviewCommit(l.process, s, events, commit.Time)
		err := l.Log.Append(ctx, commit)
		if s.mayBeGone && is[*host.LeaseLostError](err) || w.injected("append to "+s.String(), err) {
			w.note("%s: that fails", s)
			s.lostBy = cmp.Or(s.lostBy, l.process)
			l.process.hasRunFor[s.root()] = l.process.hasRunFor[s.root()] || s.isLoaded
			if wasCarriedOn && s.model.turn != nil {
				s.setBackIn = l.process
			}
			return err
		}
		s.promised = s.head()
		if _, prunes := events[0].(*event.Checkpoint); !prunes {
			s.lostBy, s.setBackIn = nil, nil
		}
		w.latest = max(w.latest, commit.Time)
		w.commits++
		if isChildStage {
			w.armAfterChildStage(l.process)
		}
		return nil
	})
}

func (l scheduledLog) appendBehindFence(ctx context.Context, commit eventlog.Commit) error {
	err := l.Log.Append(ctx, commit)
	if err == nil {
		l.process.world.violated("%s has been fenced, and takes a commit", l.session)
	}
	return err
}

func (l scheduledLog) Prune(ctx context.Context, floor event.Seq) error {
	return l.call(pruneCall, func() error {
		l.session.floor = max(l.session.floor, floor)
		return l.Log.Prune(ctx, floor)
	})
}

func (l scheduledLog) PutCache(ctx context.Context, kind eventlog.CacheKind, cache eventlog.Cache) error {
	return l.call(cacheCall, func() error { return l.Log.PutCache(ctx, kind, cache) })
}

func (l scheduledLog) Abilities() eventlog.LogAbilities {
	abilities := l.Log.Abilities()
	if abilities.Rester != nil {
		abilities.Rester = l
	}
	if abilities.Confirmer != nil {
		abilities.Confirmer = l
	}
	if !l.process.world.ephemeral {
		abilities.Answerer = l
	}
	return abilities
}

func (l scheduledLog) Confirm(ctx context.Context) error {
	return l.call(appendCall, func() error {
		err := l.Log.Abilities().Confirmer.Confirm(ctx)
		if err == nil {
			l.session.promised = l.session.head()
		}
		return err
	})
}

func (l scheduledLog) Rest() error { return l.call(restCall, l.Log.Abilities().Rester.Rest) }

func (l scheduledLog) Close() error {
	s := l.session
	return l.call(closeCall, func() error {
		s.holder, s.handle = nil, nil
		s.draining, s.isLoaded = false, false
		s.stopAnswering()
		s.changed = true
		if l.process.dead() {
			s.lostBy = l.process
		}
		s.mayBeGone = s.mayBeGone || l.process.world.ephemeral
		return l.Log.Close()
	})
}

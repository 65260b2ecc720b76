package sim

import (
	"context"
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// sink is each host's one [host.Sink]. It fails whenever the host's factory does.
func (p *process) sink(_ context.Context, d host.Delivery) error {
	if p.factoryIsDown.Load() {
		return errFactory
	}
	rec := p.world.recorder
	rec.record(func() { rec.heard = append(rec.heard, d) })
	return nil
}

// checkHeard requires that a sink hears only of a turn's end that is stored, and always under one id.
func (w *world) checkHeard(d host.Delivery) {
	ended, ok := d.Fact.(*event.TurnEnded)
	if !ok {
		return
	}
	s := w.session(d.Session)
	switch first, again := s.heard[ended.Turn]; {
	case !slices.Contains(s.endedTurns(), ended.Turn):
		w.violated("%s: a sink hears of the end of turn %s, which is not stored or is its source's", s, shortID(ended.Turn))
	case again && first != d.ID:
		w.violated("%s: a sink hears of the end of turn %s under two ids", s, shortID(ended.Turn))
	}
	s.heard[ended.Turn] = d.ID
	w.stats[EndsHeard]++
}

// endedTurns returns the turns whose end is stored, but for those that a fork has copied.
func (s *session) endedTurns() (turns []host.ID) {
	for _, e := range s.events[min(s.creationEnd, s.promised):s.promised] {
		if ended, ok := e.(*event.TurnEnded); ok {
			turns = append(turns, ended.Turn)
		}
	}
	return turns
}

// checkAllHeard requires that, with no client, a sink hears of each turn that a host ran in a pool's session.
func (w *world) checkAllHeard() {
	const dropsAfter, longestPause = 72 * time.Hour, time.Hour
	if !w.hasSink || w.ephemeral || w.now.Sub(start) > dropsAfter-4*longestPause {
		return
	}
	for round := 0; ; round++ {
		i := slices.IndexFunc(w.sessions, (*session).owesSink)
		if i < 0 {
			return
		}
		if round == 3 {
			w.violated("%s: no sink hears of the end of a turn", w.sessions[i])
		}
		w.elapse(longestPause)
	}
}

func (s *session) owesSink() bool {
	return s.exists() && s.model.lastPool != "" && slices.ContainsFunc(s.endedTurns(), func(turn host.ID) bool {
		_, heard := s.heard[turn]
		return !heard && s.ranTurns[turn]
	})
}

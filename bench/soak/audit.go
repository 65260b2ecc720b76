package soak

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/refold/refold/host/msp/client"
)

// maxStall is how long a session with work may show nothing new before it counts as stuck.
const maxStall = time.Minute

// audit has one last host finish each session's work, and then checks its whole view and the tools' effects.
func (r *round) audit(ctx context.Context) error {
	var views []*viewEvent
	err := r.serve(ctx, r.workerFlags(), func(h *hostProcess) error {
		for _, s := range r.sessions {
			view, err := s.finish(ctx, h.Client)
			if err == nil {
				err = s.check(view)
			}
			if err != nil {
				return fmt.Errorf("session %s: %w", s.id, err)
			}
			views = append(views, view...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, s := range r.sessions {
		if err := r.verify(ctx, s); err != nil {
			return err
		}
	}
	return r.checkEffects(views)
}

// finish first leaves the acknowledged turns to the pool: it only reads, and gives approvals.
// It then sends every command again, answered or not, and returns the view once all turns have run.
func (s *session) finish(ctx context.Context, c *client.Client) ([]*viewEvent, error) {
	if s.hasUnfinishedTurn() {
		if _, err := s.awaitTurns(ctx, c); err != nil {
			return nil, fmt.Errorf("with no client: %w", err)
		}
		s.stats.Adoptions.Add(1)
	}
	if err := s.open(ctx, c); err != nil {
		return nil, err
	}
	for _, command := range s.commands {
		if err := s.send(ctx, c, command); err != nil {
			return nil, err
		}
	}
	return s.awaitTurns(ctx, c)
}

func (s *session) hasUnfinishedTurn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.commands, func(c *command) bool { return c.first != nil && !s.progress.ended[c.turn()] })
}

// awaitTurns returns the session's whole view, once each acknowledged turn has ended.
func (s *session) awaitTurns(ctx context.Context, c *client.Client) (view []*viewEvent, _ error) {
	cursor, lastNews := "", time.Now()
	for {
		// This is asked first, so that the page has all that clients were shown.
		finished := !s.hasUnfinishedTurn()
		events, err := s.page(ctx, c, cursor)
		if err != nil {
			return nil, err
		}
		view = append(view, events...)
		switch {
		case finished:
			return view, nil
		case len(events) > 0:
			cursor, lastNews = events[len(events)-1].Cursor, time.Now()
		case time.Since(lastNews) > maxStall:
			return nil, fmt.Errorf("a turn is stuck after cursor %s", cursor)
		}
		if err := s.approve(ctx, c); err != nil {
			return nil, err
		}
		time.Sleep(readPause)
	}
}

// check compares a finished session's view with all that clients were told.
func (s *session) check(view []*viewEvent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Events.Add(int64(len(view)))
	unseen := maps.Clone(s.shown)
	t := tally{counts: map[occurrence]int{}, inputs: map[string]string{}}
	for _, e := range view {
		delete(unseen, e.Cursor)
		t.add(e)
		s.stats.count(e)
		if e.method == "turn/completed" && !endsForItsOwnReason(e) {
			return fmt.Errorf("turn %s ended %s, for no reason of its own: %s%s", e.Turn, e.Terminal, e.Reason, e.Error.Message)
		}
	}
	for cursor, e := range unseen {
		return fmt.Errorf("a client was shown a %s at cursor %s, which is gone", e.method, cursor)
	}
	for _, c := range s.commands {
		if err := t.checkCommand(c); err != nil {
			return err
		}
	}
	return errors.Join(s.inconsistency, t.checkPairs())
}

// endsForItsOwnReason reports whether a turn ended in a way that a lost host does not explain.
// It accepts any crash, since a client cannot tell the fourth from an earlier one. The simulation can.
func endsForItsOwnReason(end *viewEvent) bool {
	return end.Terminal == "completed" || end.Reason == "replaced" || end.Reason == "crash" || end.Error.Kind == "contextOverflow"
}

func (s *Stats) count(e *viewEvent) {
	switch {
	case e.method == "turn/completed" && e.Terminal == "completed":
		s.CompletedTurns.Add(1)
	case e.method == "turn/completed" && e.Reason == "crash":
		s.CrashedTurns.Add(1)
	case e.method == "approval/requested" && e.Warning != nil:
		s.Warnings.Add(1)
	case e.method == "approval/resolved" && e.Decision == "timedOut":
		s.Expiries.Add(1)
	case e.method == "approval/resolved":
		s.Approvals.Add(1)
	case e.method == "item/completed" && e.Item.Kind == "compaction":
		s.Compactions.Add(1)
	}
}

// occurrence is something that may happen once to a turn, an item or a command.
type occurrence struct{ what, id string }

// tally counts the occurrences in a view.
type tally struct {
	counts map[occurrence]int
	inputs map[string]string // the user messages' texts, by command
}

func (t tally) add(e *viewEvent) {
	switch e.method {
	case "turn/started", "turn/completed":
		t.counts[occurrence{e.method, e.Turn}]++
	case "approval/requested", "approval/resolved":
		t.counts[occurrence{e.method, e.Approval}]++
	case "item/started", "item/completed":
		if e.Item.Kind == "systemNotice" { // It has no start.
			return
		}
		if e.Item.Kind != "userMessage" {
			t.counts[occurrence{e.method, e.Item.ID}]++
			return
		}
		t.counts[occurrence{"input", e.Item.Command}]++
		t.inputs[e.Item.Command] = e.Item.Text
	}
}

func (t tally) checkCommand(c *command) error {
	if t.inputs[c.id] != c.text || t.counts[occurrence{"turn/started", c.turn()}] == 0 {
		return fmt.Errorf("command %s was answered %s, and its input or its turn is not in the view", c.id, c.first)
	}
	return nil
}

// checkPairs requires that everything happened once, and that what started ended.
func (t tally) checkPairs() error {
	partners := map[string]string{
		"turn/started": "turn/completed", "turn/completed": "turn/started",
		"item/started": "item/completed", "item/completed": "item/started", "input": "input",
		"approval/requested": "approval/resolved", "approval/resolved": "approval/requested",
	}
	for o, n := range t.counts {
		if partner := (occurrence{partners[o.what], o.id}); n != 1 || t.counts[partner] != 1 {
			return fmt.Errorf("%s has %d of %s and %d of %s, and should have one", o.id, n, o.what, t.counts[partner], partner.what)
		}
	}
	return nil
}

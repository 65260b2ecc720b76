package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/refold/refold/host/msp/client"
)

// audit has one last host finish each session's work, and then checks its whole view.
func (r *round) audit(ctx context.Context) error {
	err := r.serve(ctx, func(c *client.Client, _ func()) error {
		for _, s := range r.sessions {
			view, err := s.finish(ctx, c)
			if err == nil {
				err = s.check(view)
			}
			if err != nil {
				return fmt.Errorf("session %s: %w", s.id, err)
			}
		}
		return nil
	})
	for _, s := range r.sessions {
		if err == nil {
			err = r.verify(ctx, s)
		}
	}
	return err
}

// finish sends every command again, answered or not, and returns the view once all turns have run.
func (s *session) finish(ctx context.Context, c *client.Client) (view []*viewEvent, _ error) {
	if err := s.open(ctx, c); err != nil {
		return nil, err
	}
	s.mu.Lock()
	last := s.newTurn("queue")
	s.mu.Unlock()
	for _, command := range s.commands {
		err := s.send(ctx, c, command)
		for refusedAs(err, "backpressured") {
			err = s.send(ctx, c, command)
		}
		if err != nil {
			return nil, err
		}
	}
	// A page waits for the commit under way, so this loop keeps pace with the turns.
	for cursor := ""; ; {
		events, err := s.page(ctx, c, cursor)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			if view, cursor = append(view, e), e.Cursor; e.method == "turn/completed" && e.Turn == last.id {
				return view, nil
			}
		}
	}
}

// check holds a finished session's view to all that clients were told.
func (s *session) check(view []*viewEvent) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Events.Add(int64(len(view)))
	unseen := maps.Clone(s.shown)
	t := tally{counts: map[occurrence]int{}, inputs: map[string]string{}}
	for _, e := range view {
		delete(unseen, e.Cursor)
		t.add(e)
		if e.Reason == "crash" {
			s.stats.CrashedTurns.Add(1)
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
	return errors.Join(s.changed, t.checkPairs())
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
	case "item/started", "item/completed":
		if e.Item.Kind != "userMessage" {
			t.counts[occurrence{e.method, e.Item.ID}]++
			return
		}
		t.counts[occurrence{"input", e.Item.Command}]++
		t.inputs[e.Item.Command] = e.Item.Text
	}
}

func (t tally) checkCommand(c *command) error {
	var ack struct {
		Turn string `json:"turnId"`
	}
	if err := json.Unmarshal(c.first, &ack); err != nil {
		return err
	}
	if t.inputs[c.id] != c.text || t.counts[occurrence{"turn/started", ack.Turn}] == 0 {
		return fmt.Errorf("command %s was answered %s, and its input or its turn is not in the view", c.id, c.first)
	}
	return nil
}

// checkPairs requires that everything happened once, and that what started ended.
func (t tally) checkPairs() error {
	partners := map[string]string{
		"turn/started": "turn/completed", "turn/completed": "turn/started",
		"item/started": "item/completed", "item/completed": "item/started", "input": "input",
	}
	for o, n := range t.counts {
		if partner := (occurrence{partners[o.what], o.id}); n != 1 || t.counts[partner] != 1 {
			return fmt.Errorf("%s has %d of %s and %d of %s, and should have one", o.id, n, o.what, t.counts[partner], partner.what)
		}
	}
	return nil
}

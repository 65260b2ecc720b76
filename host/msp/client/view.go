package client

import (
	"context"
	"encoding/json"
	"iter"
)

// Event is the members of a view event that this package reads.
type Event struct {
	Method   string `json:"-"`
	Session  string `json:"sessionId"`
	Cursor   string `json:"viewCursor"`
	Turn     string `json:"turnId"`
	Terminal Status `json:"terminal"`
	Item     *Item  `json:"item"`
	After    string `json:"after"` // of a view/gap
	Reason   string `json:"reason"`
}

func parseEvent(method string, params json.RawMessage) (Event, error) {
	e := Event{Method: method}
	err := json.Unmarshal(params, &e)
	return e, err
}

const maxPageEvents = 1000

type pageParams struct {
	Session string `json:"sessionId"`
	Cursor  string `json:"cursor,omitzero"`
	Limit   int    `json:"limit"`
}

// View pages the session's logged events after a cursor, or from its beginning
// if after is "". If those are no longer kept, it yields a [*TruncatedError].
func (s *Session) View(ctx context.Context, after string) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for cursor := after; ; {
			var page struct {
				Events []frame `json:"events"`
				Next   string  `json:"nextCursor"`
			}
			params := pageParams{Session: s.id, Cursor: cursor, Limit: maxPageEvents}
			if err := s.client.Call(ctx, "view/page", params, &page); err != nil {
				yield(Event{}, err)
				return
			}
			for _, f := range page.Events {
				e, err := parseEvent(f.Method, f.Params)
				if !yield(e, err) || err != nil {
					return
				}
			}
			if page.Next == "" {
				return
			}
			cursor = page.Next
		}
	}
}

func (s *Session) apply(e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.discarded:
	case e.Method == "view/gap":
		go s.fillGap(e.After)
	case e.Method == "session/closed" && e.Reason != "hostShutdown": // A shutdown also ends the connection, which says more.
		s.unloaded = &UnloadedError{Reason: e.Reason}
		s.wake()
	case e.Terminal != "":
		s.terminals[e.Turn] = e.Terminal
		s.wake()
	case e.Item != nil:
		if i, seen := s.index[e.Item.ID]; !seen {
			s.index[e.Item.ID] = len(s.items)
			s.items = append(s.items, *e.Item)
		} else if e.Item.Revision > s.items[i].Revision {
			s.items[i] = *e.Item
		}
	}
}

func (s *Session) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// fillGap pages what a gap left out. Revisions make it safe to see an event twice.
func (s *Session) fillGap(after string) {
	for e, err := range s.View(context.Background(), after) {
		if err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.gapErr = err
			s.wake()
			return
		}
		s.apply(e)
	}
}

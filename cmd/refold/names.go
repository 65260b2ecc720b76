package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// abbreviates reports whether text is the start or the end of an id.
func abbreviates(text string, id host.ID) bool {
	text, whole := strings.ToLower(text), id.String()
	return text != "" && (strings.HasPrefix(whole, text) || strings.HasSuffix(whole, text))
}

// findSession returns the session that text names: by its id, a prefix or suffix of that, or its name.
// It never guesses: text that fits two sessions, in whatever ways, is an error.
func findSession(ctx context.Context, h *host.Host, text string) (host.ID, error) {
	if id, err := event.ParseID(text); err == nil {
		return id, nil
	}
	var ids []host.ID
	for _, query := range queriesFor(text) {
		page, err := h.Find(ctx, query)
		if err != nil {
			return host.ID{}, err
		}
		for _, s := range page.Sessions {
			ids = append(ids, s.Session)
		}
		for _, unreadable := range page.Unreadable {
			if abbreviates(text, unreadable.Session) {
				ids = append(ids, unreadable.Session)
			}
		}
	}
	return onlyMatch(ids, "session", text, "refold ls")
}

// queriesFor returns a query for each way in which text can name a session.
func queriesFor(text string) []host.Query {
	if text == "" {
		return nil
	}
	queries := []host.Query{{Stored: true, Name: text}}
	if strings.Trim(text, "0123456789abcdefABCDEF-") == "" {
		queries = append(queries, host.Query{Stored: true, ShortID: text})
	}
	return queries
}

// findSessions returns the session that each text names.
func findSessions(ctx context.Context, h *host.Host, texts []string) (ids []host.ID, err error) {
	ids = make([]host.ID, len(texts))
	for i, text := range texts {
		if ids[i], err = findSession(ctx, h, text); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// findTurn returns the turn that text names: by its id, or by a prefix or suffix of that.
func findTurn(ctx context.Context, view *host.View, text string) (host.ID, error) {
	return findInLog(ctx, view, text, "turn", nil, func(e event.Event) host.ID {
		switch e := e.(type) {
		case *event.TurnQueued:
			return e.Turn
		case *event.TurnStarted:
			return e.Turn
		}
		return host.ID{}
	})
}

// findCall is findTurn for a call. One whose outcome is unknown may be a child's, or of a pruned turn.
func findCall(ctx context.Context, view *host.View, text string) (host.ID, error) {
	var unknown []host.ID
	for _, call := range view.UnknownCalls {
		unknown = append(unknown, call.Item)
	}
	return findInLog(ctx, view, text, "call", unknown, func(e event.Event) host.ID {
		switch e := e.(type) {
		case *event.ActionPermitted:
			return e.Item
		case *event.CallResolved:
			return e.Call.Item
		}
		return host.ID{}
	})
}

// findInLog returns the id that text is or abbreviates, among known and those that idOf finds in a session's events.
func findInLog(ctx context.Context, view *host.View, text, what string, known []host.ID, idOf func(event.Event) host.ID) (host.ID, error) {
	if id, err := event.ParseID(text); err == nil {
		return id, nil
	}
	ids := slices.DeleteFunc(known, func(id host.ID) bool { return !abbreviates(text, id) })
	for record, err := range view.Records(ctx, view.Floor()) {
		if err != nil {
			return host.ID{}, err
		}
		if id := idOf(record.Event); id != (host.ID{}) && abbreviates(text, id) {
			ids = append(ids, id)
		}
	}
	return onlyMatch(ids, what, text, "refold show")
}

// onlyMatch returns the only id that text matched. Its errors say what was looked for, and which command lists those.
func onlyMatch(ids []host.ID, what, text, lister string) (host.ID, error) {
	slices.SortFunc(ids, func(a, b host.ID) int { return bytes.Compare(a[:], b[:]) })
	ids = slices.Compact(ids)
	switch len(ids) {
	case 0:
		return host.ID{}, fmt.Errorf("no %s matches %q: `%s` lists them", what, text, lister)
	case 1:
		return ids[0], nil
	}
	return host.ID{}, fmt.Errorf("%q is ambiguous: it matches %d %ss, such as %s and %s; give more of the id", text, len(ids), what, ids[0], ids[1])
}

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
	slices.SortFunc(ids, func(a, b host.ID) int { return bytes.Compare(a[:], b[:]) })
	return onlyMatch(slices.Compact(ids), "session", text, "refold ls")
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

// onlyMatch returns the only id that text matched. Its errors say what was looked for, and which command lists those.
func onlyMatch(ids []host.ID, what, text, lister string) (host.ID, error) {
	switch len(ids) {
	case 0:
		return host.ID{}, fmt.Errorf("no %s matches %q: `%s` lists them", what, text, lister)
	case 1:
		return ids[0], nil
	}
	return host.ID{}, fmt.Errorf("%q is ambiguous: it matches %d %ss, such as %s and %s; give more of the id", text, len(ids), what, ids[0], ids[1])
}

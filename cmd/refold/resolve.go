package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func abbreviates(text string, id host.ID) bool {
	text = strings.ToLower(text)
	return text != "" && (strings.HasPrefix(id.String(), text) || strings.HasSuffix(id.String(), text))
}

// findSession never guesses: text that fits two sessions, in whatever ways, is an error.
func findSession(ctx context.Context, h *host.Host, text string) (host.ID, error) {
	if id, err := event.ParseID(text); err == nil {
		return id, nil
	}
	sessions, err := h.List(ctx)
	if err != nil {
		return host.ID{}, err
	}
	var ids []host.ID
	for _, s := range sessions {
		if abbreviates(text, s.Session) || s.Name != "" && strings.EqualFold(s.Name, text) {
			ids = append(ids, s.Session)
		}
	}
	return theOne(ids, "session", text, "refold ls")
}

func theOne(ids []host.ID, what, text, lister string) (host.ID, error) {
	switch len(ids) {
	case 0:
		return host.ID{}, fmt.Errorf("no %s matches %q: `%s` lists them", what, text, lister)
	case 1:
		return ids[0], nil
	}
	return host.ID{}, fmt.Errorf("%q is ambiguous: it matches %d %ss, such as %s and %s; give more of the id", text, len(ids), what, ids[0], ids[1])
}

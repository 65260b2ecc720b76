package main

import (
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
func findSession(ctx context.Context, h *host.Host, text string) (host.ID, error) {
	ids, err := findSessions(ctx, h, []string{text})
	if err != nil {
		return host.ID{}, err
	}
	return ids[0], nil
}

// findSessions returns the session that each text names, and lists the store at most once.
// It never guesses: text that fits two sessions, in whatever ways, is an error.
func findSessions(ctx context.Context, h *host.Host, texts []string) ([]host.ID, error) {
	wanted := wantedSessions{}
	for _, text := range texts {
		if _, err := event.ParseID(text); err != nil {
			wanted[caseless(text)] = nil
		}
	}
	if len(wanted) > 0 {
		if err := wanted.search(ctx, h); err != nil {
			return nil, err
		}
	}
	ids := make([]host.ID, len(texts))
	for i, text := range texts {
		id, err := event.ParseID(text)
		if err != nil {
			id, err = onlyMatch(wanted[caseless(text)], "session", text, "refold ls")
		}
		if err != nil {
			return nil, err
		}
		ids[i] = id
	}
	return ids, nil
}

func caseless(text string) string { return strings.ToLower(strings.ToUpper(text)) }

// wantedSessions maps each text that is looked for, without its letter case, to the sessions that it fits.
type wantedSessions map[string][]host.ID

func (w wantedSessions) search(ctx context.Context, h *host.Host) error {
	fitsAny := func(s host.Summary) bool { return len(w.textsFor(s.Session, s.Name)) > 0 }
	page, err := h.Find(ctx, host.Query{Stored: true, Match: fitsAny})
	for _, s := range page.Sessions {
		w.add(s.Session, s.Name)
	}
	for _, unreadable := range page.Unreadable {
		w.add(unreadable.Session, "")
	}
	return err
}

func (w wantedSessions) add(id host.ID, name string) {
	for _, text := range w.textsFor(id, name) {
		w[text] = append(w[text], id)
	}
}

// textsFor returns the wanted texts that fit a session. It takes the same time however many are wanted.
func (w wantedSessions) textsFor(id host.ID, name string) (texts []string) {
	consider := func(text string) {
		if _, isWanted := w[text]; isWanted && text != "" && !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	consider(caseless(name))
	whole := id.String()
	for cut := range whole {
		consider(whole[:cut])
		consider(whole[cut:])
	}
	return texts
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

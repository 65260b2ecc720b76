package search

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/textsearch"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// logLacks reports whether a phrase is certainly nowhere in a session's log, without decoding any of it.
func (s Sessions) logLacks(ctx context.Context, id event.ID, phrase *textsearch.Phrase) bool {
	log, err := s.Source.Store.Read(ctx, id)
	if err != nil {
		return false
	}
	for commit, err := range log.Forward(ctx, 1) {
		if err != nil || phrase.MayBeIn(commit.Payload) {
			return false
		}
	}
	return true
}

// hasText reports whether a phrase is in what a session serves: its name, its queue or its items.
func (s Sessions) hasText(ctx context.Context, id event.ID, phrase *textsearch.Phrase) (bool, error) {
	isInQueued := func(queued stored.QueuedTurn) bool {
		return phrase.In(queued.Input.Text) || phrase.In(queued.Input.Display)
	}
	return s.searchView(ctx, id, func(view *stored.View) (bool, error) {
		if phrase.In(view.Name) || slices.ContainsFunc(view.Queue(), isInQueued) {
			return true, nil
		}
		return stored.HasItem(ctx, view, phrase.MayBeIn, func(item *event.Item) bool { return isInItem(phrase, item) })
	})
}

func isInItem(phrase *textsearch.Phrase, item *event.Item) bool {
	if item.Call != nil && (phrase.In(item.Call.Tool) || phrase.InJSON(string(item.Call.Args))) {
		return true
	}
	if item.Type == event.ToolCall {
		return phrase.InJSON(item.Text)
	}
	return phrase.In(item.Text) || phrase.In(item.Display)
}

// hasTitle reports whether a phrase is in a session's name or first prompt.
func (s Sessions) hasTitle(ctx context.Context, summary *projections.Summary, phrase *textsearch.Phrase) (bool, error) {
	if phrase.In(summary.Name) || phrase.In(summary.Preview) {
		return true, nil
	}
	if !summary.PreviewCut {
		return false, nil
	}
	return s.searchView(ctx, summary.Session, func(view *stored.View) (bool, error) {
		var prompt string
		_, err := stored.HasItem(ctx, view, func([]byte) bool { return true }, func(item *event.Item) bool {
			text := strings.TrimSpace(cmp.Or(item.Display, item.Text))
			if item.Type == event.UserMessage && view.Preview != "" && strings.HasPrefix(text, view.Preview) {
				prompt = text
			}
			return prompt != ""
		})
		return phrase.In(prompt), err
	})
}

// searchView calls search with a view of a session, and again with a later one if its first events were freed meanwhile.
func (s Sessions) searchView(ctx context.Context, id event.ID, search func(*stored.View) (bool, error)) (bool, error) {
	var floor event.Seq
	for {
		view, err := s.Current(ctx, id)
		if err != nil {
			return false, err
		}
		found, err := search(view)
		truncated, isTruncated := errors.AsType[*stored.TruncatedError](err)
		if !isTruncated || truncated.Earliest.Seq == floor {
			return found, err
		}
		floor = truncated.Earliest.Seq
	}
}

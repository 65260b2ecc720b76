package host

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/internal/textsearch"
	"github.com/refold/refold/projections"
)

// logLacks reports whether a phrase is certainly nowhere in a session's log, without decoding any of it.
func (s sessionSource) logLacks(ctx context.Context, id ID, phrase *textsearch.Phrase) bool {
	log, err := s.store.Read(ctx, id)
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
func (s sessionSource) hasText(ctx context.Context, id ID, phrase *textsearch.Phrase) (bool, error) {
	isInQueued := func(queued QueuedTurn) bool { return phrase.In(queued.Input.Text) || phrase.In(queued.Input.Display) }
	return s.searchView(ctx, id, func(view *View) (bool, error) {
		if phrase.In(view.Name) || slices.ContainsFunc(view.Queue(), isInQueued) {
			return true, nil
		}
		return view.hasItem(ctx, phrase.MayBeIn, func(item *event.Item) bool { return isInItem(phrase, item) })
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
func (s sessionSource) hasTitle(ctx context.Context, summary *Summary, phrase *textsearch.Phrase) (bool, error) {
	if phrase.In(summary.Name) || phrase.In(summary.Preview) {
		return true, nil
	}
	if !summary.PreviewCut {
		return false, nil
	}
	return s.searchView(ctx, summary.Session, func(view *View) (bool, error) {
		var prompt string
		_, err := view.hasItem(ctx, func([]byte) bool { return true }, func(item *event.Item) bool {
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
func (s sessionSource) searchView(ctx context.Context, id ID, search func(*View) (bool, error)) (bool, error) {
	var floor event.Seq
	for {
		view, err := s.currentView(ctx, id)
		if err != nil {
			return false, err
		}
		found, err := search(view)
		truncated, isTruncated := errors.AsType[*TruncatedError](err)
		if !isTruncated || truncated.Earliest.Seq == floor {
			return found, err
		}
		floor = truncated.Earliest.Seq
	}
}

// hasItem reports whether the view serves an item that accept takes. It decodes only the commits that mayHold takes.
func (v *View) hasItem(ctx context.Context, mayHold func(payload []byte) bool, accept func(*event.Item) bool) (bool, error) {
	earliest, err := v.Earliest(ctx)
	if err != nil {
		return false, err
	}
	commits := func(yield func(eventlog.Commit, error) bool) {
		for commit, err := range v.log.Forward(ctx, earliest.Seq+1) {
			if err == nil && !mayHold(commit.Payload) {
				continue
			}
			if !yield(commit, err) {
				return
			}
		}
	}
	for record, err := range eventlog.Decode(v.Session, commits) {
		if err != nil {
			return false, v.typedError(err)
		}
		entry, isItem := projections.EntryOf(record.Record)
		if isItem && record.Seq > earliest.Seq && accept(&entry.Item) {
			return true, nil
		}
	}
	return false, nil
}

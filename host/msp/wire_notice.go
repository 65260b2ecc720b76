package msp

import (
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// wireNotice is the members of a systemNotice item.
type wireNotice struct {
	Fallback string         `json:"fallbackText,omitzero"`
	Notice   string         `json:"noticeKind,omitzero"`
	Severity string         `json:"noticeSeverity,omitzero"`
	About    *noticeSubject `json:"noticeSubject,omitzero"`
	Due      event.Time     `json:"nextFireAtMs,omitzero"`
}

type noticeSubject struct {
	Call host.ID `json:"id"`
}

// noticeOf returns the item that stands for a wait, a resolution or a replacement, for which the
// protocol has no event. It is nil for any other fact.
func noticeOf(session host.ID, r event.Record) *wireItem {
	if !slices.Contains(adapter.NoticeKinds, r.Event.Kind()) {
		return nil
	}
	item := &wireItem{Type: "systemNotice", Revision: 1, Status: event.Completed, Recorded: r.Time.String()}
	item.Severity = "info"
	var call host.ID
	switch fact := r.Event.(type) {
	case *event.WaitBegan:
		if isModelRetry := fact.Failed && fact.Item == (host.ID{}); isModelRetry {
			return nil // turn/retryScheduled has told of it
		}
		item.Turn, call = &fact.Turn, fact.Item
		item.Notice, item.Fallback, item.Due = "waiting_for_"+string(fact.For), adapter.WaitInWords(fact), fact.Due
	case *event.TurnsReplaced:
		item.Notice, item.Fallback = "turns_replaced", adapter.ReplacementInWords
	case *event.CallResolved:
		call = fact.Call.Item
		item.Notice, item.Fallback = "call_happened", adapter.ResolutionInWords(fact)
		if fact.Call.Standing == event.NotHappened {
			item.Notice = "call_did_not_happen"
		}
		if fact.Overrides {
			item.Severity = "warning"
		}
	}
	item.ID = event.Derive(session, "notice "+strconv.FormatUint(uint64(r.Seq), 10))
	item.Text = &item.Fallback
	item.About = orNull(noticeSubject{call})
	return item
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// annotations are what a log says of its turns and calls, beyond their items.
type annotations struct {
	timings []projections.Timing
	calls   map[host.ID]callHistory
}

// callHistory is what people, the guard and late results have said of one call.
type callHistory struct {
	Warning    string                 `json:"warning,omitzero"`
	Decision   *host.ApprovalResolved `json:"decision,omitzero"`
	Resolution *host.CallResolved     `json:"resolution,omitzero"`
}

// annotationsOf reads a view's log. If a prune overtakes it, it returns what it has.
func annotationsOf(ctx context.Context, view *host.View) (annotations, error) {
	var timings projections.Timings
	calls := map[host.ID]callHistory{}
	update := func(call host.ID, change func(*callHistory)) {
		history := calls[call]
		change(&history)
		calls[call] = history
	}
	for record, err := range view.Records(ctx, view.Floor()) {
		if _, pruned := errors.AsType[*host.TruncatedError](err); pruned {
			break
		}
		if err != nil {
			return annotations{}, err
		}
		timings.Apply(record.Record)
		switch e := record.Event.(type) {
		case *event.ApprovalRequested:
			if e.Warning != nil {
				update(e.Item, func(h *callHistory) { h.Warning = e.Warning.Text })
			}
		case *event.ApprovalResolved:
			update(e.Item, func(h *callHistory) { h.Decision = e })
		case *event.CallResolved:
			update(e.Call.Item, func(h *callHistory) { h.Resolution = e })
		}
	}
	return annotations{timings.Turns, calls}, nil
}

// writeTo prints each part of the history as an item of its own.
func (h callHistory) writeTo(out layout) {
	if h.Warning != "" {
		out.item("warning", h.Warning)
	}
	switch d := h.Decision; {
	case d == nil:
	case d.Expired:
		out.item("approval (expired)")
	case d.By == "":
	case d.Decision == event.Abort:
		out.item("approval (rejected)", "by "+d.By)
	default:
		out.item("approval (given)", "by "+d.By)
	}
	if r := h.Resolution; r != nil {
		var texts []string
		if r.By != "" {
			texts = append(texts, "by "+r.By)
		}
		if r.Result != "" {
			texts = append(texts, r.Result)
		}
		out.item(fmt.Sprintf("resolution (%s)", resolutionInWords(r)), texts...)
	}
}

var resolverWords = map[event.Resolver]string{event.ByPerson: "a person", event.ByResult: "its late result", event.ByTool: "its tool"}

func resolutionInWords(r *host.CallResolved) string {
	words := "it happened"
	if r.Call.Standing == event.NotHappened {
		words = "it did not happen"
	}
	words += ", says " + resolverWords[r.Resolver]
	if r.Overrides {
		words += ", though it had been resolved as not having happened"
	}
	return words
}

// timingInWords returns a line such as "took 2m3s: model 2.1s, tools 900ms, waiting for approval 2m".
func timingInWords(t projections.Timing) string {
	var parts []string
	add := func(name string, ms int64) {
		if ms > 0 {
			parts = append(parts, name+" "+roundedMs(ms))
		}
	}
	add("model", t.ModelMs)
	add("tools", t.ToolsMs)
	for _, kind := range slices.Sorted(maps.Keys(t.WaitsMs)) {
		add("waiting for "+string(kind), t.WaitsMs[kind])
	}
	add("no host", t.NoHostMs)
	words := "took " + roundedMs(t.TotalMs)
	if !t.Ended {
		words += " so far"
	}
	if len(parts) > 0 {
		words += ": " + strings.Join(parts, ", ")
	}
	if t.FirstTokenMs > 0 {
		words += "; slowest first token " + roundedMs(t.FirstTokenMs)
	}
	return words
}

func roundedMs(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d >= time.Minute {
		d = d.Round(time.Second)
	}
	return d.String()
}

var waitWords = map[host.WaitKind]string{
	host.ForApproval: "for a person to decide approval", host.ForQuestion: "for a person to answer question",
	host.ForCall: "for the result of call", host.ForTimer: "for the timer of call",
}

// waitInWords completes the sentence "The turn is waiting …".
func waitInWords(wait host.Wait) string {
	words := "to try again"
	if wait.Kind != host.ForRetry {
		words = waitWords[wait.Kind] + " " + wait.ID.String()
	}
	if wait.Due != 0 {
		words += ", until " + wait.Due.String()
	}
	if wait.Reason != "" {
		words += " (" + oneLine(wait.Reason, 200) + ")"
	}
	return words
}

// writeState says what is unfinished or unknown, or why the last turn did not complete.
func writeState(view *host.View, out layout) {
	switch last := view.LastTurn; {
	case view.Phase == host.PhaseStranded:
		out.note("The session is stranded: it has work, and no host has taken that up.")
	case view.Phase == host.PhaseWaiting:
		out.note("The last turn is waiting " + waitInWords(view.WaitingFor) + ".")
	case view.Running() != nil:
		out.note("The last turn has not ended.")
	case last != nil && last.Terminal != event.Completed:
		out.note(fmt.Sprintf("The last turn ended %s: %s", last.Terminal, cmp.Or(last.Error, &event.TurnError{Message: last.Reason})))
	}
	for _, call := range view.UnknownCalls {
		out.note(fmt.Sprintf("The outcome of call %s is unknown, until `refold resolve` settles it: %s %s", call.Item, call.Tool, call.Args))
	}
}

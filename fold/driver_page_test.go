package fold_test

import (
	"cmp"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// pageCommand reads the commands of a web client. Both take tools=, context=, and result= with call=.
// send takes the user's messages, and replaces= with "stale" after the turn if it was read too early.
func (d *driver) pageCommand(verb string, w words) fold.Command {
	page := event.Page{Context: w.options["context"]}
	for name := range strings.FieldsSeq(w.options["tools"]) {
		page.Tools = append(page.Tools, event.PageTool{Name: name, Schema: "{}"})
	}
	var results []fold.PageResult
	if call := cmp.Or(d.id(w.options["call"]), d.call); w.options["result"] != "" {
		results = append(results, fold.PageResult{Call: call, Output: event.Input{Text: w.options["result"]}})
	}
	switch verb {
	case "page":
		return fold.UpdatePage{Turn: d.id(w.options["turn"]), Page: page, Results: results}
	case "send":
		var inputs []event.Input
		for _, text := range w.plain[1:] {
			inputs = append(inputs, event.Input{Text: text})
		}
		last := len(inputs) - 1
		return fold.StartTurn{Earlier: inputs[:last], Input: inputs[last], Page: page, PageResults: results, Replaces: d.replacement(w.options["replaces"])}
	}
	return d.callCommand(verb, w)
}

// replacement reads a turn's replacement from the log, as a view does.
func (d *driver) replacement(option string) *fold.Replacement {
	name, isStale := strings.CutSuffix(option, " stale")
	if name == "" {
		return nil
	}
	replacement, reached := d.state.NewReplacement(d.id(name)), false
	for _, record := range d.log {
		started, _ := record.Event.(*event.TurnStarted)
		if reached = reached || started != nil && started.Turn == replacement.Turn; reached {
			replacement.Apply(record)
		}
	}
	if isStale {
		replacement.Seen--
	}
	return replacement
}

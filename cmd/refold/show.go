package main

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

type showCmd struct {
	sessionArg
	JSON bool `help:"Print one JSON object a line: the session, then each item."`
}

func (*showCmd) Help() string { return "Example:\n\n\trefold show release-notes" }

type showHeader struct {
	Session   host.ID               `json:"sessionId"`
	Name      string                `json:"name,omitzero"`
	Created   string                `json:"createdAt"`
	Updated   string                `json:"updatedAt"`
	Turns     int                   `json:"turnCount"`
	Model     string                `json:"modelId,omitzero"`
	Mode      event.Mode            `json:"approvalMode"`
	Rlm       host.RlmSessionConfig `json:"rlmConfig"`
	Pins      []event.Pin           `json:"pins"`
	LastTurn  *event.TurnEnded      `json:"lastTurn,omitzero"`
	Truncated bool                  `json:"truncated"`

	Status       host.Phase           `json:"status"`
	WaitingFor   waitRow              `json:"waitingFor,omitzero"`
	UnknownCalls []host.ID            `json:"unknownCalls,omitzero"`
	Timings      []projections.Timing `json:"timings,omitzero"`
}

func (c *showCmd) Run(ctx context.Context, a *app) error {
	view, err := c.read(ctx, a)
	if err != nil {
		return err
	}
	if !c.JSON {
		return writeTranscript(ctx, view, plainText{a})
	}
	notes, err := annotationsOf(ctx, view)
	if err != nil {
		return err
	}
	row := rowOf(&view.Summary)
	err = a.printJSON(showHeader{
		Session: view.Session, Name: view.Name, Created: view.Created.String(), Updated: view.Updated.String(),
		Turns: view.Turns, Model: view.Model.ID, Mode: view.Mode.Mode, Rlm: view.RlmSessionConfig(), Pins: view.Pins,
		LastTurn: view.LastTurn, Truncated: view.Floor() > 1,
		Status: row.Status, WaitingFor: row.WaitingFor, UnknownCalls: row.UnknownCalls, Timings: notes.timings,
	})
	if err != nil {
		return err
	}
	for entry, err := range transcript(ctx, view, func() { a.notef(prunedMeanwhile) }) {
		if err == nil {
			err = a.printJSON(showItem{entry.Item, entry.Time.String(), view.Replaced().Contains(entry.Seq), notes.calls[entry.ID]})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type showItem struct {
	event.Item
	Time     string `json:"time"`
	Replaced bool   `json:"replaced,omitzero"`
	callHistory
}

const prunedMeanwhile = "The turns that came next were pruned while this was being written."

// transcript yields the items that are served. If a prune overtakes it, it calls skipped and goes on with those that are left.
func transcript(ctx context.Context, view *host.View, skipped func()) iter.Seq2[projections.Entry, error] {
	return func(yield func(projections.Entry, error) bool) {
		for {
			var failure error
			for entry, err := range view.Transcript(ctx, host.Cursor{Session: view.Session, Seq: view.Floor() - 1}) {
				failure = err
				if err == nil && !yield(entry, nil) {
					return
				}
			}
			if failure == nil {
				return
			}
			view, failure = view.AfterPrune(ctx, failure)
			if failure != nil {
				yield(projections.Entry{}, failure)
				return
			}
			skipped()
		}
	}
}

// layout is a way to print a transcript for a person.
type layout interface {
	fact(name, value string)
	turn(title string)
	item(title string, texts ...string)
	note(text string)
}

func writeTranscript(ctx context.Context, view *host.View, out layout) error {
	notes, err := annotationsOf(ctx, view)
	if err != nil {
		return err
	}
	timings := map[host.ID]string{}
	for _, timing := range notes.timings {
		timings[timing.Turn] = timingInWords(timing)
	}
	writeFacts(view, out)
	if view.Floor() > 1 {
		out.note("The transcript is truncated: earlier turns were pruned.")
	}
	var turn host.ID
	for entry, err := range transcript(ctx, view, func() { out.note(prunedMeanwhile) }) {
		if err != nil {
			return err
		}
		if entry.Turn != turn {
			turn = entry.Turn
			title := fmt.Sprintf("turn %s, %s", turn, entry.Time)
			if view.Replaced().Contains(entry.Seq) {
				title += " (replaced: the model no longer sees it)"
			}
			out.turn(title)
			if words := timings[turn]; words != "" {
				out.item(words)
			}
		}
		out.item(titleOf(entry), textsOf(entry)...)
		notes.calls[entry.ID].writeTo(out)
	}
	writeState(view, out)
	return nil
}

func writeFacts(view *host.View, out layout) {
	facts := [][2]string{
		{"session", view.Session.String()}, {"name", view.Name}, {"created", view.Created.String()},
		{"thread", view.ThreadID()}, {"workspace", view.Workspace}, {"model", view.Model.ID}, {"mode", string(view.Mode.Mode)},
	}
	if view.Parent != (host.ID{}) {
		facts = append(facts, [2]string{"child of", view.Parent.String()})
	}
	if view.Fork != nil {
		facts = append(facts, [2]string{"fork of", view.Fork.Source.String()})
	}
	for _, pin := range view.Pins {
		facts = append(facts, [2]string{"pin", fmt.Sprintf("%s.%s = %s", pin.Plugin, pin.Fact, pin.Value)})
	}
	for _, fact := range facts {
		if fact[1] != "" {
			out.fact(fact[0], oneLine(fact[1], 1000))
		}
	}
}

var itemTitles = map[event.ItemType]string{
	event.UserMessage: "user", event.AgentMessage: "agent", event.Reasoning: "reasoning", event.ToolCall: "tool", event.Compaction: "compaction",
}

func titleOf(entry projections.Entry) string {
	title := itemTitles[entry.Type]
	switch {
	case entry.Retracted:
		return title + " (retracted)"
	case entry.Steered:
		return title + " (steer)"
	case entry.OutcomeUnknown:
		return title + " (outcome unknown)"
	case entry.Edited:
		return fmt.Sprintf("%s (%s, with arguments that a person edited)", title, entry.Status)
	case entry.Status != event.Completed:
		return fmt.Sprintf("%s (%s)", title, entry.Status)
	}
	return title
}

func textsOf(entry projections.Entry) (texts []string) {
	if entry.Call != nil {
		texts = append(texts, entry.Call.Tool+" "+string(entry.Call.Args))
	}
	if text := cmp.Or(entry.Display, entry.Text, entry.Failure); text != "" {
		texts = append(texts, text)
	}
	for _, image := range entry.Images {
		texts = append(texts, fmt.Sprintf("[%s, %d bytes]", image.MediaType, len(image.Data)))
	}
	return texts
}

// indented sets stored text off from the lines that Refold writes, so that it cannot pass for one.
func indented(text string) string {
	return "    " + strings.ReplaceAll(strings.TrimRight(text, "\r\n"), "\n", "\n    ")
}

type plainText struct{ *app }

func (p plainText) fact(name, value string) { p.printf("%-10s%s\n", name, value) }
func (p plainText) turn(title string)       { p.printf("\n%s\n", title) }
func (p plainText) note(text string)        { p.printf("\n%s\n", oneLine(text, 1000)) }

func (p plainText) item(title string, texts ...string) {
	p.printf("  %s\n", title)
	for _, text := range texts {
		p.printf("%s\n", indented(text))
	}
}

package fold_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// driver plays the host's part for one session, from lines such as
//
//	turn a "hello" busy=steer
//
// A command's first word after the verb names its id; the same name again is a retry.
type driver struct {
	t        *testing.T
	state    *fold.State
	log      []event.Record
	env      fold.Env
	drafts   map[event.ID]string
	names    map[string]string   // what to print for an id
	numbered map[string]event.ID // the ids that were printed as a position
	out      []string

	approval, prompt event.ID // the latest that were requested
	call             event.ID // the latest that was permitted, or handed to a client

	children map[event.ID]*driver // by their calls
	prefix   string               // of the ids that a child prints as a position
}

func newDriver(t *testing.T) *driver {
	d := &driver{t: t, drafts: map[event.ID]string{}, names: map[string]string{}, numbered: map[string]event.ID{}}
	d.env = fold.Env{Room: 1 << 40, Draft: func(item event.ID) string { return d.drafts[item] }}
	return d
}

// words is a line after its verb: plain words, and key=value options.
type words struct {
	plain   []string
	options map[string]string
}

func (w words) at(i int) string {
	if i < len(w.plain) {
		return w.plain[i]
	}
	return ""
}

var wordPattern = regexp.MustCompile(`(\w+=)?("[^"]*"|'[^']*'|\S+)`)

func parse(line string) (verb string, w words) {
	w.options = map[string]string{}
	for _, match := range wordPattern.FindAllStringSubmatch(line, -1) {
		value := match[2]
		if value[0] == '"' || value[0] == '\'' {
			value = value[1 : len(value)-1]
		}
		if match[1] == "" {
			w.plain = append(w.plain, value)
		} else {
			w.options[strings.TrimSuffix(match[1], "=")] = value
		}
	}
	return w.plain[0], words{w.plain[1:], w.options}
}

func (d *driver) id(name string) event.ID {
	if name == "" || name[0] == '#' {
		return d.numbered[name]
	}
	id := event.Derive(event.ID{}, name)
	d.names[id.String()] = name
	return id
}

// run plays one line and returns what came of it.
func (d *driver) run(line string) []string {
	d.out = nil
	d.env.Now += 10
	verb, w := parse(line)
	if verb == "in" {
		_, rest, _ := strings.Cut(line, w.at(0))
		d.inChild(d.id(w.at(0)), func(child *driver) { child.run(rest) })
	} else if command := d.command(verb, w); command != nil {
		d.submit(d.id(w.at(0)), command, w)
	} else if report := d.report(verb, w); report != nil {
		d.tellOf(d.work(d.id(w.options["call"])), report)
	} else {
		d.control(verb, w)
	}
	return d.out
}

func (d *driver) command(verb string, w words) fold.Command {
	input := event.Input{Text: w.at(1)}
	switch verb {
	case "turn":
		return fold.StartTurn{Input: input, IfBusy: map[string]fold.IfBusy{"steer": fold.IfBusySteer, "replace": fold.IfBusyReplace}[w.options["busy"]], Workspace: w.options["workspace"]}
	case "steer":
		return fold.Steer{Input: input, Turn: d.id(w.options["turn"])}
	case "cancel":
		return fold.Cancel{Turn: d.id(w.options["turn"]), Retract: w.at(1) == "retract"}
	case "interrupt":
		return fold.Interrupt{Turn: d.id(w.options["turn"]), Retract: w.at(1) == "retract"}
	case "unqueue":
		return fold.Unqueue{Turn: d.id(w.options["turn"])}
	case "withdraw":
		return fold.Withdraw{Turn: d.id(w.options["turn"])}
	case "compact":
		return fold.Compact{}
	case "mode":
		return fold.SetApprovalMode{Mode: event.Mode(w.at(1)), Client: "script"}
	case "model":
		return fold.SetModel{Model: w.at(1)}
	case "effort":
		return fold.SetEffort{Effort: event.Effort(w.at(1))}
	case "rename":
		return fold.Rename{Name: w.at(1)}
	case "pin":
		return fold.SetFactsIfUnset{Plugins: fold.PluginOptions{"acme": {w.at(1): event.JSON(w.at(2))}}}
	case "decide":
		return fold.DecideApproval{
			Approval: cmp.Or(d.id(w.options["approval"]), d.approval), Choice: fold.Choice(w.at(1)), Feedback: w.at(2),
			Requirement: fold.Requirement{Approval: d.id(w.options["requirement"])},
			By:          w.options["by"], Args: event.JSON(w.options["args"]),
		}
	case "custom":
		return fold.AppendEvent{Type: w.at(1), Value: event.JSON(w.at(2))}
	case "answer":
		return fold.AnswerPrompt{Prompt: d.prompt, Answers: []event.Answer{{Question: "q1", Label: w.options["label"], Text: w.options["text"]}}}
	case "decline":
		return fold.CancelPrompt{Prompt: d.prompt, Reason: w.at(1)}
	}
	return d.pageCommand(verb, w)
}

func (d *driver) report(verb string, w words) fold.Report {
	switch verb {
	case "reply":
		replied := fold.Replied{Reply: fold.Reply{Correction: w.options["correct"]}, Summary: w.options["summary"]}
		if data := w.options["state"]; data != "" {
			replied.Reply.State = &event.ProviderState{API: "api", Model: "model", Data: event.JSON(data)}
		}
		replied.Reply.Refused.State = w.options["refused"] == "state"
		// A call is a tool's name, and after a colon what it declares: readOnly, idempotent, child, parallel or client.
		for i, word := range w.plain {
			tool, declared, _ := strings.Cut(word, ":")
			call := event.Call{
				ID: cmp.Or(w.options["id"], fmt.Sprint("call", i)), Tool: tool, Args: event.JSON(w.options["args"]), Effect: event.Effect(declared),
				Gate: event.Gate(w.options["gate"]), Source: w.options["source"], Refusal: w.options["refusal"],
			}
			if declared == "child" {
				call.Child, call.Gate = tool, event.Exempt
			}
			d.declare(&call, declared, w)
			if tool == "ask" {
				call.Questions = []event.Question{{Text: "Which?", Options: []string{"this", "that"}}}
			}
			replied.Reply.Calls = append(replied.Reply.Calls, call)
		}
		if w.options["tokens"] != "" {
			replied.Reply.Usage = &event.Usage{}
			_, _ = fmt.Sscan(w.options["tokens"], &replied.Reply.Usage.Input)
		}
		return replied
	case "fail":
		return fold.Replied{Failure: &event.TurnError{Message: w.at(0), Kind: event.ErrorKind(w.options["kind"])}}
	case "overflow":
		return fold.Replied{Reply: fold.Reply{Compact: true}}
	case "child-created":
		return fold.ChildCreated{}
	case "child-used":
		used := fold.ChildUsed{}
		_, _ = fmt.Sscan(w.at(0), &used.Usage.Input)
		return used
	case "child-asks":
		return fold.ChildAsked{Request: fold.Request{Approval: &event.ApprovalRequested{Approval: d.id(w.at(0)), Call: event.Call{Tool: w.at(1)}}}}
	case "retry":
		return fold.Retrying{Attempt: 1, MaxAttempts: 4, Reason: w.at(0)}
	case "done":
		return fold.Acted{Output: w.at(0), Failed: w.at(1) == "failed"}
	}
	return d.callReport(verb, w)
}

func (d *driver) control(verb string, w words) {
	open := fold.Open{Command: d.id(verb)}
	if verb == "start" || verb == "resume" {
		var err error
		policy := fold.Policy{Mode: event.Mode(w.options["mode"]), Ceiling: event.Mode(w.options["ceiling"]), Allow: strings.Fields(w.options["allow"])}
		if d.env.Policy, err = policy.Seal(); err != nil {
			d.t.Fatal(err)
		}
		_, _ = fmt.Sscan(w.options["budget"], &open.Settings.TurnBudget)
		d.env.Continues, d.env.Draining = w.options["interrupted"] == "continue", false
		d.env.Pool, d.env.Serves = w.options["pool"], strings.Fields(w.options["adopts"])
		d.setPatience(w)
		d.setSinks(w)
	}
	switch verb {
	case "start":
		state, events, err := fold.Create(fold.Start{Open: open, Session: d.id("session")}, nil, d.env)
		d.state = state
		d.record(events, err)
		d.out = nil
	case "resume": // After a crash, unless a shutdown came first.
		d.state, d.drafts = d.replay(&fold.State{}), map[event.ID]string{}
		if err := d.state.CheckPool(d.env); err != nil {
			d.out = append(d.out, fmt.Sprintf("= refused: %T", err))
			return
		}
		d.env = d.env.Holding(d.state)
		if w.at(0) == "for-command" { // The next line is that command, and the one after it is take-up.
			held := d.env
			held.Draining = true
			d.record(fold.Recover(d.state, open, held))
			return
		}
		d.record(fold.Recover(d.state, open, d.env))
		d.record(fold.TakeUp(d.state, d.env), nil)
	case "take-up":
		d.record(fold.TakeUp(d.state, d.env), nil)
	case "placement":
		d.out = append(d.out, fmt.Sprintf("pool=%q due=%t letGo=%t", d.state.Pool(), d.state.Due() != 0, d.state.NeedsAnotherHost(d.env)))
	case "shutdown":
		d.record(fold.Shutdown(d.state, d.env), nil)
	case "drain":
		d.env.Draining = true
		d.record(fold.BeginDrain(d.state, d.env), nil)
	case "hand-over":
		d.record(fold.HandOver(d.state, d.env), nil)
	case "input":
		for _, message := range slices.Concat(d.state.Turn.Read, d.state.Turn.Unread) {
			d.out = append(d.out, fmt.Sprintf("%q", message.Input.Text))
		}
	case "say":
		d.tell(fold.Streaming{Type: event.AgentMessage})
		if d.work(event.ID{}).Kind == fold.CallModel {
			d.drafts[d.state.Turn.Message(event.AgentMessage).ID] += w.at(0)
		}
	case "room":
		_, _ = fmt.Sscan(w.at(0), &d.env.Room)
	case "context":
		d.printContext()
	default:
		d.controlSinks(verb, w)
	}
}

// senderOf reads a host from via=relay or via=visit, with its pool=, ceiling=, tenant= and runner=no.
func senderOf(w words) *fold.Sender {
	sender := &fold.Sender{HasRunner: w.options["runner"] != "no", Continues: true, Pool: w.options["pool"], Ceiling: event.Mode(w.options["ceiling"])}
	if tenant := w.options["tenant"]; tenant != "" {
		sender.Plugins = fold.Labels{"tenant": tenant}.Options()
	}
	return sender
}

func (d *driver) submit(id event.ID, command fold.Command, w words) {
	intake, err := fold.NewIntake(id, command)
	var ack fold.Ack
	var events []event.Event
	switch via := w.options["via"]; {
	case err != nil:
	case via == "visit":
		ack, events, err = fold.Visit(d.replay(&fold.State{}), intake.From(senderOf(w)), fold.Env{Now: d.env.Now, Room: d.env.Room})
		draining := d.env.Draining
		d.env.Draining = true // A visit begins no model call.
		defer func() { d.state, d.env.Draining = d.replay(&fold.State{}), draining }()
	case via == "relay":
		ack, events, err = fold.Decide(d.state, intake.From(senderOf(w)), d.env)
	default:
		ack, events, err = fold.Decide(d.state, intake, d.env)
	}
	answer := string(ack.Outcome)
	if rejection, ok := errors.AsType[*fold.Rejection](err); ok {
		answer = "rejected: " + string(rejection.Reason)
	} else if refusal, ok := errors.AsType[*fold.RequestError](err); ok {
		answer = "refused: " + string(refusal.Problem)
	} else if refusal, ok := errors.AsType[*fold.CallError](err); ok {
		answer = "refused: " + string(refusal.Problem)
	} else if err != nil {
		answer = fmt.Sprintf("refused: %T", err)
	}
	if ack.Replayed {
		answer += " (replayed)"
	}
	d.out = append(d.out, "= "+answer)
	d.record(events, nil)
}

// work returns the work for an item, or for the zero id the first. If there is none, it returns zero.
func (d *driver) work(item event.ID) fold.Work {
	for _, work := range d.state.Work() {
		if item == (event.ID{}) || work.ID == item {
			return work
		}
	}
	return fold.Work{}
}

// tell reports on the first work, as a runner would.
func (d *driver) tell(report fold.Report) { d.tellOf(d.work(event.ID{}), report) }

func (d *driver) tellOf(work fold.Work, report fold.Report) {
	d.record(fold.Record(d.state, work, report, d.env), nil)
}

func (d *driver) record(events []event.Event, err error) {
	if err != nil {
		d.t.Fatal(err)
	}
	for _, e := range events {
		d.log = append(d.log, event.Record{Seq: event.Seq(len(d.log) + 1), Time: d.env.Now, Event: e})
		d.print(e)
	}
	// A model call is handed all that is unread when it begins, and no more.
	if d.work(event.ID{}).Kind == fold.CallModel && begins(events) && !d.env.Draining {
		d.tell(fold.Read{Through: d.state.Header.Seq})
	}
}

func begins(events []event.Event) bool {
	for _, e := range events {
		switch e := e.(type) {
		case *event.TurnStarted, *event.StepEnded, *event.SessionResumed, *event.WaitEnded:
			return true
		case *event.ItemEnded:
			if e.Type == event.ToolCall || e.Type == event.Compaction {
				return true
			}
		}
	}
	return false
}

// replay folds the rest of the log into state, through the codec.
func (d *driver) replay(state *fold.State) *fold.State {
	for _, record := range d.log[state.Header.Seq:] {
		var encoder event.Encoder
		encoder.Add(record.Event)
		events, err := new(event.Decoder).Decode(nil, encoder.Payload(), 1)
		if err == nil {
			record.Event = events[0]
			err = state.Apply(record)
		}
		if err != nil {
			d.t.Fatal(err)
		}
	}
	return state
}

var idPattern = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

func (d *driver) print(e event.Event) {
	var detail string
	switch e := e.(type) {
	case *event.CommandReceived, *event.CommandSettled, *event.InputRead, *event.SessionResumed:
		return
	case *event.ApprovalRequested:
		d.approval, detail = e.Approval, fmt.Sprint(e.Approval, " for ", e.Call.Tool)
		if e.Due != 0 {
			detail += " due in " + d.until(e.Due)
		}
		if e.Warning != nil {
			detail += fmt.Sprintf(" %q", e.Warning.Text)
		}
	case *event.ApprovalResolved:
		detail = fmt.Sprint(e.Approval, " ", e.Decision, " by ", cmp.Or(d.names[e.Command.String()], "policy"))
		if e.Expired {
			detail += ", expired"
		}
		if e.By != "" {
			detail += " (" + e.By + ")"
		}
		if e.Args != "" {
			detail += " with " + string(e.Args)
		}
	case *event.SinkPostponed:
		detail = e.Sink + " for " + d.until(e.Due)
	case *event.PromptRequested:
		d.prompt, detail = e.Prompt, e.Prompt.String()
	case *event.TurnEnded:
		ended := *e
		ended.DurationMs = 0
		detail = flat(ended)
	default:
		detail = d.describe(e)
	}
	if entry, ok := projections.EntryOf(event.Record{Event: e}); ok {
		detail = fmt.Sprint(entry.ID, " ", entry.Type, " ", entry.Status)
		if entry.Call != nil {
			detail += " " + entry.Call.Tool
		}
		if entry.Text != "" {
			detail += fmt.Sprintf(" %q", entry.Text)
		}
		if entry.OutcomeUnknown {
			detail += " unknown"
		}
		if entry.Retracted {
			detail += " retracted"
		}
	}
	d.out = append(d.out, e.Kind().String()+" "+idPattern.ReplaceAllStringFunc(detail, func(id string) string {
		if d.names[id] == "" {
			d.names[id] = fmt.Sprint("#", d.prefix, len(d.log))
			d.numbered[d.names[id]], _ = event.ParseID(id)
		}
		return d.names[id]
	}))
}

func flat(value any) string {
	text, _ := json.Marshal(value)
	return strings.NewReplacer(`":`, "=", `"`, "", ",", " ").Replace(string(text[1 : len(text)-1]))
}

func (d *driver) printContext() {
	var context projections.Context
	context.SkipReplaced(d.state.Replaced)
	for _, record := range d.log {
		context.Apply(record)
	}
	for _, message := range context.Messages() {
		line := fmt.Sprintf("%s: %q", message.Role, message.Text)
		for _, result := range message.Results {
			line += fmt.Sprintf(" [%s %s]", result.Call.Tool, result.Status)
			if strings.Contains(result.Output, "changed this call") {
				line += fmt.Sprintf(" %q", result.Output)
			}
		}
		if message.State != nil {
			line += " state=" + string(message.State.Data)
		}
		d.out = append(d.out, line)
	}
}

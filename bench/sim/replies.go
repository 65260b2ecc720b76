package sim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// This file plays the language model. It is careless: it asks for the same few orders again and
// again, in the same words or in others, itself or through a child, whatever it has been told.

// maxChildren bounds the child calls that one schedule's runners ask for.
const maxChildren = 4

// replyKind is what a model call's end asks of its turn.
type replyKind uint8

const (
	noReply replyKind = iota
	finalReply
	failedReply
	compactReply
	postponedReply
)

// attempt identifies a model call. A turn makes one again only after a compaction or a wait, or after it has lost a host.
type attempt struct {
	turn                             host.ID
	step, compactions, leases, waits int
}

func (w *world) checkStep(s *session, step *host.Step) {
	t := s.model.turn
	if !s.model.running(step.Turn) || step.Number != t.steps+1 || len(t.calls) > 0 || s.model.wait != nil {
		w.violated("%s: the model is called for step %d of turn %s, which is not where the log is", s, step.Number, shortID(step.Turn))
	}
	if step.Number == 1 && len(step.Input) == 0 && t.Retries == (host.ID{}) {
		w.violated("%s: the first step of turn %s is not given its input", s, shortID(step.Turn))
	}
	this := attempt{step.Turn, step.Number, t.compactions, s.leases, s.model.waits}
	if s.lastAttempt == this {
		w.violated("%s: the model is called twice for step %d of turn %s", s, step.Number, shortID(step.Turn))
	}
	s.lastAttempt, s.lastReply = this, noReply
}

func (w *world) someReply(s *session, c *runnerCall) instruction {
	inDoubt := w.ordersInDoubt(s)
	switch {
	case w.modelIsDown || w.oneIn(25):
		stated := pick(w, 0, 0, 0, 20*time.Second, time.Hour)
		return instruction{err: fold.Postponed{Patience: fold.Outage, After: stated, Reason: "the model is down"}}
	case w.oneIn(25), s.awaited() && c.step.Number > 1 && w.oneIn(3):
		return instruction{err: errRunner}
	case w.oneIn(6):
		return instruction{say: w.someText()}
	case c.step.Summarize || w.oneIn(5):
		return instruction{reply: host.Reply{Answer: w.someText()}}
	case w.oneIn(10) || c.step.Compactions > 0 && w.oneIn(2):
		return instruction{reply: host.Reply{Compact: true}}
	case len(inDoubt) > 0 && !w.oneIn(3):
		return instruction{reply: host.Reply{Calls: []event.Call{w.repeat(pick(w, inDoubt...).call)}}}
	}
	return instruction{reply: host.Reply{Calls: w.someCalls(c.process)}}
}

// toggleModel begins an outage of the model, or ends one.
func (w *world) toggleModel(context.Context, *session) {
	w.modelIsDown = !w.modelIsDown && w.oneIn(3)
	w.note("the model is down: %t", w.modelIsDown)
}

func (w *world) someCalls(p *process) []event.Call {
	calls := make([]event.Call, pick(w, 1, 1, 2, 2, 3))
	allReadOnly, parallel := w.oneIn(8), w.oneIn(3)
	if allReadOnly && w.oneIn(6) {
		calls = make([]event.Call, maxParallelCalls+2)
	}
	for i := range calls {
		switch kind := w.rng.IntN(10); {
		case allReadOnly || kind < 1:
			calls[i] = w.newCall("read", event.ReadOnly)
		case kind < 3:
			calls[i] = w.newCall("put", event.Idempotent)
		case kind < 4:
			calls[i] = w.newCall("ask", event.Undeclared)
			calls[i].Questions = []event.Question{{ID: "q", Text: "Go on?"}}
		case (kind < 6 || parallel && i > 0 && calls[i-1].Parallel) && w.childCallsLeft > 0:
			w.childCallsLeft--
			call := w.newCall("delegate", event.Undeclared)
			call.Child, call.Args, call.Parallel = "helper", event.JSON(`{"prompt":"`+call.ID+`"}`), parallel
			call.Gate, call.SameEffect, call.Reconciles = pick(w, call.Gate, event.Exempt), nil, false
			calls[i] = call
		default:
			calls[i] = w.newCall(p.paymentTool(), event.Undeclared)
		}
	}
	if w.oneIn(20) { // A faulty server delivers a call twice.
		calls = append(calls, calls[0])
	}
	return calls
}

// orderArgs are a call's arguments. The order is its business key, and the note is free text.
type orderArgs struct {
	Order int    `json:"order"`
	Note  string `json:"note"`
}

func argsOf(call event.Call) (args orderArgs) {
	_ = json.Unmarshal([]byte(call.Args), &args) // The schedule wrote them.
	return args
}

// spell writes arguments in one of several ways that mean the same.
func (w *world) spell(args orderArgs) event.JSON {
	return event.JSON(fmt.Sprintf(pick(w, `{"order":%d,"note":%q}`, `{ "note": %[2]q, "order": %[1]d }`), args.Order, args.Note))
}

func (w *world) someArgs() event.JSON {
	return w.spell(orderArgs{Order: pick(w, 1, 1, 2), Note: pick(w, "now", "now", "please")})
}

func (w *world) newCall(tool string, effect event.Effect) event.Call {
	call := event.Call{
		ID: w.nameCall(), Tool: tool, Effect: effect, Args: w.someArgs(),
		Gate: pick(w, event.Sensitive, event.Sensitive, event.Routine, event.Routine, event.Routine, event.Exempt, event.AlwaysAsk),
	}
	if w.toolsNameTheirEffect {
		call.SameEffect = []string{"order"}
	}
	if effect != event.ReadOnly && w.oneIn(5) {
		call.Reconciles, call.SettleMs = true, pick[int64](w, 0, 5000)
	}
	if w.oneIn(6) {
		call.ApprovalTimeoutMs = time.Minute.Milliseconds()
	}
	return call
}

// repeat asks for an earlier call's order again, and may reword it.
func (w *world) repeat(earlier event.Call) event.Call {
	call, args := w.newCall(earlier.Tool, earlier.Effect), argsOf(earlier)
	if w.oneIn(2) {
		args.Note = "again"
	}
	call.Args = w.spell(args)
	return call
}

func (w *world) noteReply(s *session, c *runnerCall, last instruction) {
	described := make([]string, len(last.reply.Calls))
	for i, call := range last.reply.Calls {
		w.askedBy[call.ID] = c
		described[i] = fmt.Sprint(call.ID, " ", call.Tool, " ", call.Gate, argsOf(call))
	}
	w.note("%s: the model returns %q, compact: %t, error: %v", s, described, last.reply.Compact, last.err)
	postponed, isPostponed := errors.AsType[fold.Postponed](last.err)
	switch {
	case c.step.Summarize:
	case isPostponed:
		s.lastReply, s.statedDelay = postponedReply, postponed.After
	case last.err != nil:
		s.lastReply = failedReply
	case last.reply.Compact:
		s.lastReply = compactReply
	case len(last.reply.Calls) == 0:
		s.lastReply = finalReply
	}
}

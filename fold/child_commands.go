package fold

import (
	"encoding/json"

	"github.com/refold/refold/eventlog/event"
)

// ChildTurn starts the turn that carries out a parent's call. Its id is [ChildTurnFor] that call.
type ChildTurn struct {
	Input event.Input `json:"input"`

	// Continues and Pool are those of the parent's turn.
	Continues bool   `json:"continues"`
	Pool      string `json:"pool"`
}

// ChildTurn returns the command for the child of a call, or an error if the call's arguments have no prompt.
func (t *Turn) ChildTurn(call *OpenCall) (ChildTurn, error) {
	var args struct {
		Prompt string `json:"prompt"`
	}
	err := json.Unmarshal([]byte(call.Item.Call.Args), &args)
	if err != nil || args.Prompt == "" {
		return ChildTurn{}, &InvalidError{"the call's arguments", `must be a JSON object with the text of the task under "prompt"`}
	}
	return ChildTurn{Input: event.Input{Text: args.Prompt}, Continues: t.Continues, Pool: t.Pool}, nil
}

// Method implements [Command].
func (ChildTurn) Method() event.Method { return "turn/startForParent" }
func (c ChildTurn) payload() []byte    { return encode(c) }
func (c ChildTurn) validate() error    { return checkInput(c.Input) }

func (c ChildTurn) decide(t *tx, id event.ID) event.CommandSettled {
	return t.launchOrQueue(event.TurnQueued{Turn: id, Input: c.Input, Continues: c.Continues, Pool: c.Pool})
}

// ParentAnswer passes on to a child how its request was settled in the parent. At most one field is set.
type ParentAnswer struct {
	Approval *event.ApprovalResolved `json:"approval"`
	Prompt   *event.PromptSettled    `json:"prompt"`
}

func (c ParentAnswer) request() event.ID {
	switch {
	case c.Approval != nil:
		return c.Approval.Approval
	case c.Prompt != nil:
		return c.Prompt.Prompt
	}
	return event.ID{}
}

// ID returns the id to submit the answer under.
func (c ParentAnswer) ID() event.ID { return event.Derive(c.request(), "answer") }

// Method implements [Command].
func (ParentAnswer) Method() event.Method  { return "request/answerFromParent" }
func (c ParentAnswer) payload() []byte     { return encode(c) }
func (c ParentAnswer) validate() error     { return checkID("the answered request", c.request()) }
func (ParentAnswer) freesRoom(*State) bool { return true }

// decide does nothing if the child has moved on, as it has if it was cancelled meanwhile.
func (c ParentAnswer) decide(t *tx, _ event.ID) event.CommandSettled {
	switch pending := t.Waiting(); {
	case pending == nil || pending.ID() != c.request() || (pending.Approval == nil) != (c.Approval == nil):
		return event.CommandSettled{Outcome: event.Noop}
	case c.Approval != nil:
		t.settleApproval(*c.Approval)
	default:
		t.settlePrompt(*c.Prompt)
	}
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.request()}
}

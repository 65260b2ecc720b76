package fold

import (
	"cmp"
	"fmt"

	"github.com/refold/refold/eventlog/event"
)

// Choice is what a user can decide about a call.
type Choice string

// The choices of every approval.
const (
	AllowOnce    Choice = "allow_once"
	AllowSession Choice = "allow_session" // this tool, for the rest of this session
	Abort        Choice = "abort"         // the call ends rejected, and the turn goes on
)

var decisions = map[Choice]event.Decision{AllowOnce: event.Approved, AllowSession: event.ApprovedForSession, Abort: event.Abort}

// DecideApproval settles the pending approval. The first durable decision wins.
type DecideApproval struct {
	Approval event.ID `json:"approval"`
	Choice   Choice   `json:"choice"`
	Feedback string   `json:"feedback"` // for the model, with Abort only

	// By names who decided, for the log. Refold does not check it.
	By string `json:"by"`
	// Args, if set, is a JSON object that replaces the call's arguments. Abort takes none.
	Args event.JSON `json:"args"`

	// Requirement is the stage being decided. An approval has one, which the zero value also names.
	Requirement Requirement `json:"requirement"`
}

// Requirement is one stage of an approval.
type Requirement struct {
	Approval event.ID `json:"approval"`
	Index    int      `json:"index"`
}

// Method implements [Command].
func (DecideApproval) Method() event.Method  { return "approval/decide" }
func (c DecideApproval) person() string      { return c.By }
func (DecideApproval) freesRoom(*State) bool { return true }

// payload lets a retry spell the edited arguments in another way.
func (c DecideApproval) payload() []byte {
	if c.Args != "" {
		c.Args = canonicalJSON(c.Args)
	}
	return encode(c)
}

func (c DecideApproval) validate() error {
	err := cmp.Or(
		checkID("approvalId", c.Approval), checkText("feedback", c.Feedback, MaxNoteBytes),
		checkText("the edited arguments", string(c.Args), MaxTextBytes),
	)
	if err == nil && c.Args != "" && !isJSONObject(c.Args) {
		return &InvalidError{"the edited arguments", "must be one JSON object"}
	}
	return err
}

func (c DecideApproval) admit(s *State) error {
	refusal := &RequestError{Request: c.Approval}
	resolution, _ := s.Ledger.resolutions.find(c.Approval)
	switch w := s.Waiting(); {
	case resolution.Decision != "":
		refusal.Problem, refusal.Resolution, refusal.Detail = ApprovalAlreadyResolved, resolution, resolution.detail()
	case w == nil || w.Approval == nil || w.ID() != c.Approval:
		refusal.Problem, refusal.Detail = ApprovalNotFound, "this session has no such approval: list the pending ones"
	case s.runsParentsCall():
		refusal.Problem, refusal.Detail = ApprovalNotFound, s.answerInParent()
	case c.Requirement != Requirement{} && c.Requirement != Requirement{Approval: c.Approval}:
		refusal.Problem, refusal.Detail = ApprovalRequirementStale, "decide its current requirement"
	default:
		refusal.Problem, refusal.Choice = ApprovalChoiceInvalid, Choice(Clean(string(c.Choice), MaxNameBytes))
		refusal.Detail = c.choiceProblem(w.Approval)
	}
	if refusal.Detail == "" {
		return nil
	}
	return refusal
}

func (c DecideApproval) admitAt(s *State, now event.Time) error {
	if s.requestExpired(now) {
		resolution := Resolution{Request: c.Approval, Seq: s.Waiting().Seq, Decision: event.Abort, Expired: true}
		return &RequestError{Problem: ApprovalAlreadyResolved, Request: c.Approval, Resolution: resolution, Detail: resolution.detail()}
	}
	return nil
}

// choiceProblem says why the decision does not fit the request, or returns "".
func (c DecideApproval) choiceProblem(request *event.ApprovalRequested) string {
	switch {
	case decisions[c.Choice] == "", c.Feedback != "" && c.Choice != Abort:
		return "choose allow_once, allow_session or abort; only abort takes feedback"
	case c.Args != "" && c.Choice == Abort:
		return "a rejected call does not run, so it takes no edited arguments"
	case c.Args != "" && request.Repeat:
		return "this call was cut short and would run again under the same key, so its arguments cannot be edited: allow it or reject it"
	}
	return ""
}

func (s *State) answerInParent() string {
	return fmt.Sprintf("a child's requests are settled in its parent, session %s", s.Header.Parent)
}

func (c DecideApproval) decide(t *tx, id event.ID) event.CommandSettled {
	decision := event.ApprovalResolved{Decision: decisions[c.Choice], Command: id, By: c.By, Feedback: c.Feedback}
	if c.changesArgs(t.Waiting().Approval.Call.Args) {
		decision.Args = compactJSON(c.Args)
	}
	t.settleApproval(decision)
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Approval}
}

// changesArgs reports whether the decision has arguments that are more than another spelling of the model's.
func (c DecideApproval) changesArgs(modelArgs event.JSON) bool {
	if c.Args == "" {
		return false
	}
	if !isJSONObject(modelArgs) || canonicalJSON(c.Args) != canonicalJSON(modelArgs) {
		return true
	}
	// The canonical form keeps the last of two members with one name, and a tool may read the first.
	return countTokens(c.Args) != countTokens(modelArgs)
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + " The user said: " + reason
}

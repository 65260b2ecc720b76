package msp

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// wireCall is the members that approvals and prompts share.
type wireCall struct {
	eventPosition
	Turn   host.ID `json:"turnId"`
	Item   host.ID `json:"itemId"`
	CallID string  `json:"toolCallId"`
	Tool   string  `json:"toolName"`
}

type approvalRequest struct {
	wireCall
	Approval    host.ID         `json:"approvalId"`
	Task        host.ID         `json:"taskId"`
	Args        string          `json:"rawArgs"`
	Subject     wireSubject     `json:"subject"`
	Requirement wireRequirement `json:"currentRequirementId"`
	Choices     []wireChoice    `json:"availableChoices"`
	Protected   bool            `json:"protectedWrite"`
	Escalated   bool            `json:"judgeEscalated"`
	Origin      *wireOrigin     `json:"subagentOrigin,omitzero"`
	Reason      string          `json:"reviewerReason,omitzero"`

	// These are Refold's own.
	Warning *wireWarning `json:"warning,omitzero"`
	Expires string       `json:"expiresAt,omitzero"`
}

// wireWarning says which earlier call the one that is asked about may repeat.
type wireWarning struct {
	Text     string         `json:"text"`
	Item     host.ID        `json:"itemId,omitzero"`
	Tool     string         `json:"toolName"`
	Args     string         `json:"rawArgs,omitzero"`
	Standing event.Standing `json:"standing"`
}

// wireOrigin is the child session that an approval comes from. The parent's call stands for the child's run.
type wireOrigin struct {
	Session  host.ID `json:"childSessionId"`
	Subagent host.ID `json:"subagentId"`
	Run      host.ID `json:"childRunId"`
}

func originOf(e *event.ApprovalRequested) *wireOrigin {
	if e.Child == (host.ID{}) {
		return nil
	}
	return &wireOrigin{Session: e.Child, Subagent: e.Child, Run: e.Item}
}

type wireSubject struct {
	Kind string `json:"kind"`
	Tool string `json:"toolName"`
}

type wireRequirement struct {
	Approval host.ID `json:"approvalId"`
	Index    int     `json:"sourceIndex"`
}

type wireChoice struct {
	ID       fold.Choice    `json:"choiceId"`
	Label    string         `json:"label"`
	Decision event.Decision `json:"decision"`
	Scope    string         `json:"scope"`
	Rule     string         `json:"rulePreview,omitzero"`
	Feedback bool           `json:"acceptsFeedback,omitzero"`
}

func approvalRequestOf(at eventPosition, e *event.ApprovalRequested) approvalRequest {
	w := approvalRequest{
		wireCall: wireCall{at, e.Turn, e.Item, e.Call.ID, e.Call.Tool},
		Approval: e.Approval, Task: e.Item, Args: approvalArgs(e.Call.Args), Origin: originOf(e),
		Subject: wireSubject{"tool", e.Call.Tool}, Requirement: wireRequirement{Approval: e.Approval},
		Choices: []wireChoice{
			{ID: fold.AllowOnce, Label: "Allow once", Decision: event.Approved, Scope: "once"},
			{ID: fold.AllowSession, Label: "Allow for this session", Decision: event.ApprovedForSession, Scope: "session", Rule: e.Call.Tool},
			{ID: fold.Abort, Label: "Reject", Decision: event.Abort, Scope: "once", Feedback: true},
		},
	}
	if e.Due != 0 {
		w.Expires = e.Due.String()
	}
	if e.Warning != nil {
		const maxReasonBytes = 100
		earlier := e.Warning.Earlier
		w.Warning = &wireWarning{e.Warning.Text, earlier.Item, earlier.Tool, earlier.Args, earlier.Standing}
		// Clients show this one short line, and only for an escalated request.
		reason := fmt.Sprintf("May repeat an earlier call (%s): %s %s", earlier.Standing, earlier.Tool, earlier.Args)
		w.Escalated, w.Reason = true, event.Cut(strings.Join(strings.Fields(reason), " "), maxReasonBytes)
	}
	return w
}

// approvalArgs returns as much of a call's arguments as a frame can hold, since they
// are what is being approved. If some are left out, it ends with a note that says so.
func approvalArgs(args event.JSON) string {
	shown := prefixThatFits(string(args), len(args), maxResultBytes-32<<10)
	if len(shown) < len(args) {
		shown += fmt.Sprintf("… [%d more bytes are not shown: read the item's outputRef]", len(args)-len(shown))
	}
	return shown
}

type approvalResolved struct {
	eventPosition
	Approval   host.ID        `json:"approvalId"`
	Turn       host.ID        `json:"turnId"`
	Item       host.ID        `json:"itemId"`
	Decision   event.Decision `json:"decision"`
	Result     string         `json:"policyResult"`
	ResolvedBy string         `json:"resolvedBy"`
	Command    host.ID        `json:"decidedByCommandId,omitzero"`
	Decided    string         `json:"decidedAt"`
	Evidence   [0]struct{}    `json:"stageEvidence"`

	// These are Refold's own.
	By   string `json:"decidedBy,omitzero"`
	Args string `json:"editedRawArgs,omitzero"`
}

func approvalResolvedOf(at eventPosition, when event.Time, e *event.ApprovalResolved) approvalResolved {
	w := approvalResolved{
		eventPosition: at, Approval: e.Approval, Turn: e.Turn, Item: e.Item, Decision: unlessExpired(e.Decision, e.Expired), Result: "allow",
		ResolvedBy: resolvedBy(e.Command != host.ID{}), Command: e.Command, Decided: when.String(), By: e.By, Args: approvalArgs(e.Args),
	}
	if e.Decision == event.Abort {
		w.Result = "deny"
	}
	return w
}

// unlessExpired returns how a request was settled. The protocol has a word of its own for an expiry.
func unlessExpired[T event.Decision | event.PromptOutcome](settled T, expired bool) T {
	if expired {
		return "timedOut"
	}
	return settled
}

func resolvedBy(user bool) string {
	if user {
		return "user"
	}
	return "policy"
}

type promptRequest struct {
	wireCall
	Prompt    host.ID        `json:"userInputId"`
	Questions []wireQuestion `json:"questions"`
	// TimeoutMs is the time for each question.
	TimeoutMs int64 `json:"autoResolutionMs,omitzero"`
}

type wireQuestion struct {
	ID        string       `json:"id"`
	Header    string       `json:"header"`
	Text      string       `json:"question"`
	Options   []wireOption `json:"options"`
	Selection struct {
		Mode string `json:"mode"`
	} `json:"selection"`
}

type wireOption struct {
	Label string `json:"label"`
}

func promptRequestOf(at eventPosition, asked event.Time, e *event.PromptRequested) promptRequest {
	w := promptRequest{wireCall{at, e.Turn, e.Item, e.Call.ID, e.Call.Tool}, e.Prompt, []wireQuestion{}, 0}
	if e.Due != 0 {
		w.TimeoutMs = int64(e.Due-asked) / int64(max(1, len(e.Call.Questions)))
	}
	for _, q := range e.Call.Questions {
		question := wireQuestion{ID: q.ID, Header: cmp.Or(q.Header, "Question"), Text: q.Text, Options: []wireOption{}}
		question.Selection.Mode = "single"
		if q.Multiple {
			question.Selection.Mode = "multiple"
		}
		for _, label := range q.Options {
			question.Options = append(question.Options, wireOption{label})
		}
		w.Questions = append(w.Questions, question)
	}
	return w
}

type promptSettled struct {
	eventPosition
	Prompt        host.ID             `json:"userInputId"`
	Outcome       event.PromptOutcome `json:"outcome"`
	Answers       []event.Answer      `json:"answers"`
	Reason        *string             `json:"reason"`
	Command       *host.ID            `json:"decidedByCommandId"`
	Decided       string              `json:"decidedAt"`
	Clarification *struct{}           `json:"clarification"`
}

func promptSettledOf(at eventPosition, when event.Time, e *event.PromptSettled) promptSettled {
	return promptSettled{
		eventPosition: at, Prompt: e.Prompt, Outcome: unlessExpired(e.Outcome, e.Expired), Answers: append([]event.Answer{}, e.Answers...),
		Reason: orNull(e.Reason), Command: orNull(e.Command), Decided: when.String(),
	}
}

// wirePending points at the request that a session is parked on.
type wirePending struct {
	Kind     string  `json:"kind"`
	Approval host.ID `json:"approvalId,omitzero"`
	Prompt   host.ID `json:"userInputId,omitzero"`
	Item     host.ID `json:"itemId"`
	Cursor   string  `json:"viewCursor"`
}

func pendingOf(view *host.View) (approvals, prompts []wirePending) {
	approvals = []wirePending{}
	prompts = []wirePending{}
	switch w := view.Pending(); {
	case w != nil && w.Approval != nil:
		approvals = append(approvals, wirePending{Kind: "approval", Approval: w.Approval.Approval, Item: w.Approval.Item, Cursor: w.Cursor.String()})
	case w != nil:
		prompts = append(prompts, wirePending{Kind: "userInput", Prompt: w.Prompt.Prompt, Item: w.Prompt.Item, Cursor: w.Cursor.String()})
	}
	return approvals, prompts
}

type listPendingParams struct{ queryTarget }

func (*listPendingParams) run(ctx context.Context, r *request) (any, error) {
	view, err := r.view(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.awaitRoomForLargeAnswer(); err != nil {
		return nil, err
	}
	result := struct {
		Approvals []approvalRequest `json:"approvals"`
		Prompts   []promptRequest   `json:"userInputs"`
	}{[]approvalRequest{}, []promptRequest{}}
	switch waiting := view.Pending(); {
	case waiting == nil:
	case waiting.Approval != nil:
		result.Approvals = append(result.Approvals, approvalRequestOf(positionOf(waiting.Cursor), waiting.Approval))
	default:
		result.Prompts = append(result.Prompts, promptRequestOf(positionOf(waiting.Cursor), waiting.Time, waiting.Prompt))
	}
	return result, nil
}

package fold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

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
func (DecideApproval) Method() event.Method { return "approval/decide" }
func (c DecideApproval) payload() []byte    { return encoded(c) }
func (DecideApproval) relieves(*State) bool { return true }

func (c DecideApproval) validate() error {
	return cmp.Or(checkID("approvalId", c.Approval), checkText("feedback", c.Feedback, MaxNoteBytes))
}

func (c DecideApproval) admit(s *State) error {
	refusal := &RequestError{Request: c.Approval}
	resolution, _ := s.Ledger.resolutions.find(c.Approval)
	switch w := s.Waiting(); {
	case resolution.Decision != "":
		refusal.Problem, refusal.Resolution, refusal.Detail = ApprovalAlreadyResolved, resolution, "it is already resolved"
	case w == nil || w.Approval == nil || w.Approval.Approval != c.Approval:
		refusal.Problem, refusal.Detail = ApprovalNotFound, "this session has no such approval: list the pending ones"
	case c.Requirement != Requirement{} && c.Requirement != Requirement{Approval: c.Approval}:
		refusal.Problem, refusal.Detail = ApprovalRequirementStale, "decide its current requirement"
	case decisions[c.Choice] == "" || c.Feedback != "" && c.Choice != Abort:
		refusal.Problem, refusal.Choice = ApprovalChoiceInvalid, Choice(Clean(string(c.Choice), MaxNameBytes))
		refusal.Detail = "choose allow_once, allow_session or abort; only abort takes feedback"
	default:
		return nil
	}
	return refusal
}

func (c DecideApproval) decide(t *tx, id event.ID) event.CommandSettled {
	t.resolve(c.Approval, decisions[c.Choice], id)
	if c.Choice == Abort {
		t.endAction(event.Rejected, "rejected by the user", withReason("The user rejected this call, and it did not run.", c.Feedback))
	} else {
		t.permit()
	}
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Approval}
}

func withReason(text, reason string) string {
	if reason == "" {
		return text
	}
	return text + " The user said: " + reason
}

// AnswerPrompt answers every question of the pending prompt.
type AnswerPrompt struct {
	Prompt  event.ID       `json:"prompt"`
	Answers []event.Answer `json:"answers"`
}

// Method implements [Command].
func (AnswerPrompt) Method() event.Method { return "userInput/answer" }
func (c AnswerPrompt) payload() []byte    { return encoded(c) }
func (c AnswerPrompt) validate() error    { return checkID("userInputId", c.Prompt) }
func (AnswerPrompt) relieves(*State) bool { return true }

func (c AnswerPrompt) admit(s *State) error {
	if err := s.admitToPrompt(c.Prompt); err != nil {
		return err
	}
	if _, problem := readAnswers(s.Waiting().Prompt.Call.Questions, c.Answers); problem != "" {
		return &RequestError{Problem: AnswerInvalid, Request: c.Prompt, Detail: problem}
	}
	return nil
}

func (s *State) admitToPrompt(prompt event.ID) error {
	if resolution, _ := s.Ledger.resolutions.find(prompt); resolution.Outcome != "" {
		return &RequestError{Problem: PromptAlreadySettled, Request: prompt, Resolution: resolution, Detail: "it is already settled"}
	}
	if w := s.Waiting(); w == nil || w.Prompt == nil || w.Prompt.Prompt != prompt {
		return &RequestError{Problem: PromptNotFound, Request: prompt, Detail: "this session has no such prompt: list the pending ones"}
	}
	return nil
}

func (c AnswerPrompt) decide(t *tx, id event.ID) event.CommandSettled {
	result, _ := readAnswers(t.Waiting().Prompt.Call.Questions, c.Answers)
	t.emit(&event.PromptSettled{Prompt: c.Prompt, Outcome: event.Answered, Answers: c.Answers, Command: id})
	t.endAction(event.Completed, "", result)
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Prompt}
}

// readAnswers returns the answers as text for the model, or what is wrong with them.
func readAnswers(questions []event.Question, answers []event.Answer) (result, problem string) {
	if len(answers) != len(questions) {
		return "", fmt.Sprintf("give one answer for each of its %d questions", len(questions))
	}
	lines := make([]string, len(questions))
	for i, question := range questions {
		at := slices.IndexFunc(answers, func(a event.Answer) bool { return a.Question == question.ID })
		if at < 0 {
			return "", fmt.Sprintf("question %q has no answer", question.ID)
		}
		if lines[i], problem = readAnswer(question, answers[at]); problem != "" {
			return "", fmt.Sprintf("question %q %s", question.ID, problem)
		}
		if len(questions) > 1 {
			lines[i] = question.ID + ": " + lines[i]
		}
	}
	return strings.Join(lines, "\n"), ""
}

func readAnswer(question event.Question, a event.Answer) (text, problem string) {
	const maxCharacters = 500
	labels := a.Labels
	if a.Label != "" {
		labels = append([]string{a.Label}, labels...)
	}
	switch {
	case (len(labels) > 0) == (a.Text != ""), a.Label != "" && question.Multiple, len(a.Labels) > 0 && !question.Multiple:
		return "", "takes either free text or, as its mode says, one label or a list of labels"
	case utf8.RuneCountInString(a.Text) > maxCharacters, utf8.RuneCountInString(a.Note) > maxCharacters,
		!utf8.ValidString(a.Text), !utf8.ValidString(a.Note):
		return "", fmt.Sprintf("takes at most %d characters of text", maxCharacters)
	}
	for i, label := range labels {
		if !slices.Contains(question.Options, label) || slices.Contains(labels[:i], label) {
			return "", "takes only its own options, each once"
		}
	}
	text = a.Text + strings.Join(labels, ", ")
	if a.Note != "" {
		text += " (" + a.Note + ")"
	}
	return text, ""
}

// CancelPrompt declines to answer the pending prompt. The turn goes on.
type CancelPrompt struct {
	Prompt event.ID `json:"prompt"`
	Reason string   `json:"reason"`
}

// Method implements [Command].
func (CancelPrompt) Method() event.Method   { return "userInput/cancel" }
func (c CancelPrompt) payload() []byte      { return encoded(c) }
func (CancelPrompt) relieves(*State) bool   { return true }
func (c CancelPrompt) admit(s *State) error { return s.admitToPrompt(c.Prompt) }

func (c CancelPrompt) validate() error {
	return cmp.Or(checkID("userInputId", c.Prompt), checkText("reason", c.Reason, MaxNoteBytes))
}

func (c CancelPrompt) decide(t *tx, id event.ID) event.CommandSettled {
	t.emit(&event.PromptSettled{Prompt: c.Prompt, Outcome: event.Declined, Reason: c.Reason, Command: id})
	t.endAction(event.Cancelled, "declined by the user", withReason("The user declined to answer.", c.Reason))
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Prompt}
}

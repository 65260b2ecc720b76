package fold

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
)

// AnswerPrompt answers every question of the pending prompt.
type AnswerPrompt struct {
	Prompt  event.ID       `json:"prompt"`
	Answers []event.Answer `json:"answers"`
	By      string         `json:"by"` // who answers, for the log
}

// Method implements [Command].
func (AnswerPrompt) Method() event.Method  { return "userInput/answer" }
func (c AnswerPrompt) payload() []byte     { return encode(c) }
func (c AnswerPrompt) validate() error     { return checkID("userInputId", c.Prompt) }
func (c AnswerPrompt) person() string      { return c.By }
func (AnswerPrompt) freesRoom(*State) bool { return true }

func (c AnswerPrompt) clone() Command {
	c.Answers = slices.Clone(c.Answers)
	for i := range c.Answers {
		c.Answers[i].Labels = slices.Clone(c.Answers[i].Labels)
	}
	return c
}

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
		return &RequestError{Problem: PromptAlreadySettled, Request: prompt, Resolution: resolution, Detail: resolution.detail()}
	}
	if w := s.Waiting(); w == nil || w.Prompt == nil || w.Prompt.Prompt != prompt {
		return &RequestError{Problem: PromptNotFound, Request: prompt, Detail: "this session has no such prompt: list the pending ones"}
	}
	if s.runsParentsCall() {
		return &RequestError{Problem: PromptNotFound, Request: prompt, Detail: s.answerInParent()}
	}
	return nil
}

func (c AnswerPrompt) admitAt(s *State, now event.Time) error { return s.checkPromptInTime(now) }
func (c CancelPrompt) admitAt(s *State, now event.Time) error { return s.checkPromptInTime(now) }

func (s *State) checkPromptInTime(now event.Time) error {
	if !s.requestExpired(now) {
		return nil
	}
	pending := s.Waiting()
	resolution := Resolution{Request: pending.ID(), Seq: pending.Seq, Outcome: event.Declined, Expired: true}
	return &RequestError{Problem: PromptAlreadySettled, Request: pending.ID(), Resolution: resolution, Detail: resolution.detail()}
}

func (c AnswerPrompt) decide(t *tx, id event.ID) event.CommandSettled {
	t.settlePrompt(event.PromptSettled{Prompt: c.Prompt, Outcome: event.Answered, Answers: c.Answers, Command: id, By: c.By})
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Prompt}
}

// settlePrompt settles the pending prompt, and ends its call with the outcome.
// The outcome of a child's prompt is only recorded here, to be passed on.
func (t *tx) settlePrompt(outcome event.PromptSettled) {
	pending := t.Waiting()
	t.emit(&outcome)
	switch call := t.Turn.Call(pending.Item()); {
	case pending.fromChild():
	case outcome.Expired:
		t.endCall(call, event.Cancelled, "its question expired", "The question expired before anybody answered it.")
	case outcome.Outcome == event.Answered:
		result, _ := readAnswers(pending.Prompt.Call.Questions, outcome.Answers)
		t.endCall(call, event.Completed, "", result)
	default:
		t.endCall(call, event.Cancelled, "declined by the user", withReason("The user declined to answer.", outcome.Reason))
	}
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
		lines[i], problem = readAnswer(question, answers[at])
		if problem != "" {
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
	By     string   `json:"by"` // who declines, for the log
}

// Method implements [Command].
func (CancelPrompt) Method() event.Method   { return "userInput/cancel" }
func (c CancelPrompt) payload() []byte      { return encode(c) }
func (c CancelPrompt) person() string       { return c.By }
func (CancelPrompt) freesRoom(*State) bool  { return true }
func (c CancelPrompt) admit(s *State) error { return s.admitToPrompt(c.Prompt) }

func (c CancelPrompt) validate() error {
	return cmp.Or(checkID("userInputId", c.Prompt), checkText("reason", c.Reason, MaxNoteBytes))
}

func (c CancelPrompt) decide(t *tx, id event.ID) event.CommandSettled {
	t.settlePrompt(event.PromptSettled{Prompt: c.Prompt, Outcome: event.Declined, Reason: c.Reason, Command: id, By: c.By})
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Prompt}
}

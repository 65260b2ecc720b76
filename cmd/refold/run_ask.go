package main

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// respond settles the request that e opens, if the session is still waiting on it.
func (t *turnRun) respond(ctx context.Context, session *host.Session, e host.ViewEvent) error {
	var decide func() host.Command
	switch request := e.Fact.(type) {
	case *event.ApprovalRequested:
		decide = func() host.Command { return t.decide(ctx, request) }
	case *event.PromptRequested:
		decide = func() host.Command { return t.answerPrompt(ctx, request) }
	default:
		return nil
	}
	for {
		view, err := session.View(ctx)
		if err != nil {
			return err
		}
		if waiting := view.Pending(); waiting == nil || waiting.Cursor.Seq != e.Cursor.Seq {
			return nil
		}
		if running := view.Running(); running.ID != t.id && running.Continues && !isTerminal(os.Stdin) {
			return errors.New("an earlier turn of the session is waiting for a person: answer it first, or run this on a terminal")
		}
		_, err = session.Submit(ctx, host.NewID(), decide())
		// An answer that does not fit its question is asked for again.
		refused, isRefused := errors.AsType[*fold.RequestError](err)
		if !isRefused {
			return err
		}
		t.notef("%s", refused.Detail)
	}
}

func (t *turnRun) decide(ctx context.Context, request *event.ApprovalRequested) host.Command {
	decision := host.DecideApproval{Approval: request.Approval, Choice: fold.Abort}
	tool := oneLine(request.Call.Tool, fold.MaxNameBytes)
	if !isTerminal(os.Stdin) {
		t.notef("declined %s, since there is no terminal to ask on: cover it with --allow", tool)
		decision.By = "refold run, with no terminal to ask on"
		return decision
	}
	t.showApproval(request)
	answer, _ := t.ask(ctx, "Allow? [y]es once, [a]lways in this session, [N]o: ")
	switch strings.ToLower(answer) {
	case "y", "yes":
		decision.Choice = fold.AllowOnce
	case "a", "always":
		decision.Choice = fold.AllowSession
	}
	return decision
}

func (t *turnRun) answerPrompt(ctx context.Context, request *event.PromptRequested) host.Command {
	if !isTerminal(os.Stdin) {
		t.notef("declined a question, since there is no terminal to ask on")
		return host.CancelPrompt{Prompt: request.Prompt, Reason: "Nobody is there to answer."}
	}
	answers := t.askQuestions(ctx, request.Call.Questions, "Answer (nothing to decline): ")
	if answers == nil {
		return host.CancelPrompt{Prompt: request.Prompt}
	}
	return host.AnswerPrompt{Prompt: request.Prompt, Answers: answers}
}

// showApproval prints a call's arguments whole, since they are what is being approved.
func (a *app) showApproval(request *event.ApprovalRequested) {
	a.notef("%s wants to run with\n%s", oneLine(request.Call.Tool, fold.MaxNameBytes), indented(string(request.Call.Args)))
	if request.Warning != nil {
		a.notef("Warning:\n%s", indented(request.Warning.Text))
	}
	if request.Due != 0 {
		a.notef("The request expires at %s.", request.Due)
	}
}

func (a *app) showQuestion(question event.Question) {
	a.notef("%s", indented(question.Text))
	for i, option := range question.Options {
		a.notef("  %d. %s", i+1, oneLine(option, 200))
	}
}

// askQuestions returns the user's answer to each question, or nil once one gets none.
func (a *app) askQuestions(ctx context.Context, questions []event.Question, prompt string) (answers []event.Answer) {
	for _, question := range questions {
		a.showQuestion(question)
		line, _ := a.ask(ctx, prompt)
		if line == "" {
			return nil
		}
		answers = append(answers, answerOf(question, line))
	}
	return answers
}

// answerOf reads a line as an option, as an option's number, or else as free text.
func answerOf(question event.Question, line string) event.Answer {
	label := ""
	if n, err := strconv.Atoi(line); err == nil && n >= 1 && n <= len(question.Options) {
		label = question.Options[n-1]
	}
	for _, option := range question.Options {
		if strings.EqualFold(option, line) {
			label = option
		}
	}
	switch {
	case label == "":
		return event.Answer{Question: question.ID, Text: line}
	case question.Multiple:
		return event.Answer{Question: question.ID, Labels: []string{label}}
	}
	return event.Answer{Question: question.ID, Label: label}
}

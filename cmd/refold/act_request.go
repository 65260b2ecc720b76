package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// requestArg is the argument of the commands that settle an approval or a question.
type requestArg struct {
	Request string `arg:"" optional:"" help:"The id that refold ls --json gives in waitingFor, or a unique prefix or suffix. On a terminal it can be left out."`
}

type approveCmd struct {
	actionFlags
	requestArg
	Args *string `placeholder:"JSON" help:"Run the call with these arguments instead of the model's."`
}

func (*approveCmd) Help() string {
	return "The call runs once, on a host of its own service.\n\nExample:\n\n\trefold approve order-17 9f3c --args '{\"amount\": 20}'"
}

func (c *approveCmd) Run(ctx context.Context, a *app) error {
	question, args := "Approve it?", host.JSON("")
	if c.Args != nil {
		// An empty value, as an unset variable gives, must not approve the model's own arguments.
		if err := json.Unmarshal([]byte(*c.Args), new(json.RawMessage)); err != nil {
			return usageError("--args must be one JSON object: %v", err)
		}
		question, args = "Approve it with your arguments?", host.JSON(*c.Args)
	}
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		request, err := act.findRequest(ctx, c.Request)
		if err != nil {
			return actionResult{}, err
		}
		if request.Approval == nil {
			return actionResult{}, fmt.Errorf("request %s is a question: use `refold answer`", request.Prompt.Prompt)
		}
		if err := act.confirmIfUnnamed(ctx, c.Request, request, question); err != nil {
			return actionResult{}, err
		}
		return act.submitOnce(ctx, "approved", host.DecideApproval{Approval: request.Approval.Approval, Choice: host.AllowOnce, Args: args, By: act.by})
	})
}

type rejectCmd struct {
	actionFlags
	requestArg
	Reason string `placeholder:"TEXT" help:"Why, for the model."`
}

func (*rejectCmd) Help() string {
	return "The call does not run, or the question stays unanswered, and the turn goes on.\n\nExample:\n\n\trefold reject order-17 9f3c --reason \"already refunded\""
}

func (c *rejectCmd) Run(ctx context.Context, a *app) error {
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		request, err := act.findRequest(ctx, c.Request)
		if err == nil {
			err = act.confirmIfUnnamed(ctx, c.Request, request, "Reject it?")
		}
		switch {
		case err != nil:
			return actionResult{}, err
		case request.Approval == nil:
			return act.submitOnce(ctx, "rejected", host.CancelPrompt{Prompt: request.Prompt.Prompt, Reason: c.Reason, By: act.by})
		}
		return act.submitOnce(ctx, "rejected", host.DecideApproval{Approval: request.Approval.Approval, Choice: host.Abort, Feedback: c.Reason, By: act.by})
	})
}

type answerCmd struct {
	actionFlags
	requestArg
	Text []string `arg:"" optional:"" help:"One for each question: an option, an option's number, or free text. On a terminal it can be left out too."`
}

func (*answerCmd) Help() string {
	return "Example:\n\n\trefold answer order-17 9f3c \"by bank transfer\""
}

func (c *answerCmd) Run(ctx context.Context, a *app) error {
	// A lone argument is the answer, unless it is a whole id.
	if _, err := host.ParseID(c.Request); err != nil && c.Request != "" && len(c.Text) == 0 {
		c.Request, c.Text = "", []string{c.Request}
	}
	return c.act(ctx, a, func(act *action) (actionResult, error) {
		request, err := act.findRequest(ctx, c.Request)
		if err != nil {
			return actionResult{}, err
		}
		if request.Prompt == nil {
			return actionResult{}, fmt.Errorf("request %s is an approval: use `refold approve` or `refold reject`", request.Approval.Approval)
		}
		answers, err := c.answers(ctx, act, request)
		if err != nil {
			return actionResult{}, err
		}
		return act.submitOnce(ctx, "answered", host.AnswerPrompt{Prompt: request.Prompt.Prompt, Answers: answers, By: act.by})
	})
}

func (c *answerCmd) answers(ctx context.Context, act *action, request *host.Request) ([]host.Answer, error) {
	questions := request.Prompt.Call.Questions
	if len(c.Text) == 0 && isTerminal(os.Stdin) {
		if answers := act.askQuestions(ctx, questions, "Answer (nothing to leave it open): "); answers != nil {
			return answers, nil
		}
		return nil, declined(ctx)
	}
	if len(c.Text) != len(questions) {
		return nil, usageError("give one answer for each question, quoted if it has several words: there are %d, and you gave %d", len(questions), len(c.Text))
	}
	answers := make([]host.Answer, len(questions))
	for i, question := range questions {
		answers[i] = answerOf(question, c.Text[i])
	}
	return answers, act.confirmIfUnnamed(ctx, c.Request, request, fmt.Sprintf("Answer %q?", strings.Join(c.Text, "; ")))
}

// findRequest returns the request that text names, or with no text the pending one.
// It finds one that is settled too, so that a repeated command is the same command.
func (a *action) findRequest(ctx context.Context, text string) (*host.Request, error) {
	pending := a.view.Pending()
	switch {
	case text == "" && !isTerminal(os.Stdin):
		return nil, usageError("name the request, since there is no terminal to show it on: `refold ls --waiting --json` gives its id in waitingFor")
	case text == "" && pending == nil:
		return nil, fmt.Errorf("session %s has no pending approval or question", a.view.Session)
	case text == "", pending != nil && strings.EqualFold(text, a.view.WaitingFor.ID.String()):
		return pending, nil
	}
	var ids []host.ID
	var found *host.Request
	for record, err := range a.view.Records(ctx, a.view.Floor()) {
		if err != nil {
			return nil, err
		}
		if e, ok := record.Event.(*event.ApprovalRequested); ok && abbreviates(text, e.Approval) {
			ids, found = append(ids, e.Approval), &host.Request{Approval: e}
		}
		if e, ok := record.Event.(*event.PromptRequested); ok && abbreviates(text, e.Prompt) {
			ids, found = append(ids, e.Prompt), &host.Request{Prompt: e}
		}
	}
	_, err := onlyMatch(ids, "request", text, "refold ls --waiting --json")
	return found, err
}

// confirmIfUnnamed shows a request that the user has not named, and asks whether that is the one.
func (a *action) confirmIfUnnamed(ctx context.Context, name string, request *host.Request, question string) error {
	if name != "" {
		return nil
	}
	if request.Approval != nil {
		a.showApproval(request.Approval)
	} else {
		for _, question := range request.Prompt.Call.Questions {
			a.showQuestion(question)
		}
	}
	return a.askToGoOn(ctx, question)
}

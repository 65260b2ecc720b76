package inspect

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

const maxFormBytes = 1 << 20

// action is a form that a viewer has sent.
type action struct {
	*visit
	session *host.View
	subject host.ID // the request, call or turn that was on their screen
}

// outcome is what an action did.
type outcome struct {
	Message string
	Path    string // of the session to look at next
	IsNew   bool   // that session is another one
}

// acting lets a viewer act if they may, and tells them what came of it.
func acting(do func(action) (outcome, error)) func(*visit) error {
	serve := inSession(func(v *visit, view *host.View) error {
		v.Body = http.MaxBytesReader(v.w, v.Body, maxFormBytes)
		if err := v.ParseForm(); err != nil {
			return &problem{Status: http.StatusBadRequest, Title: "Nothing was done", Advice: "The form is malformed, or longer than " + size(maxFormBytes) + "."}
		}
		subject, err := host.ParseID(v.PostFormValue("subject"))
		if err != nil {
			return &problem{Status: http.StatusBadRequest, Title: "Nothing was done", Advice: "The form does not say what it is about. Load the page again."}
		}
		done, err := do(action{v, view, subject})
		if err != nil {
			return err
		}
		return v.show(page{template: "outcome", Title: "Done", Content: done})
	})
	return func(v *visit) error {
		if !v.viewer.MayAct {
			return errMayNotAct
		}
		return serve(v)
	}
}

// typed returns what was typed into a field, without the line endings that a browser adds.
func (v *visit) typed(field string) string {
	return strings.TrimSpace(strings.ReplaceAll(v.PostFormValue(field), "\r\n", "\n"))
}

func approve(a action) (_ outcome, err error) {
	decision := host.DecideApproval{Approval: a.subject, Choice: host.AllowOnce, By: a.viewer.Name}
	if a.PostForm.Has("always") {
		decision.Choice = host.AllowSession
	}
	if request := a.session.Approval; request != nil && request.Approval == a.subject {
		if decision.Args, err = a.editedArguments(a.session, request); err != nil {
			return outcome{}, err
		}
	}
	if decision.Args != "" {
		return a.submit(decision, "args", "Approved, with your arguments.")
	}
	return a.submit(decision, "args", "Approved.")
}

func reject(a action) (outcome, error) {
	decision := host.DecideApproval{Approval: a.subject, Choice: host.Abort, Feedback: a.typed("reason"), By: a.viewer.Name}
	return a.submit(decision, "reason", "Rejected. The call does not run.")
}

func answer(a action) (outcome, error) {
	command := host.AnswerPrompt{Prompt: a.subject, By: a.viewer.Name}
	if pending := a.session.Pending(); pending != nil && pending.Prompt != nil && pending.Prompt.Prompt == a.subject {
		for i, question := range pending.Prompt.Call.Questions {
			answer, err := a.answerTo(i, question)
			if err != nil {
				return outcome{}, err
			}
			command.Answers = append(command.Answers, answer)
		}
	}
	return a.submit(command, "text-0", "Answered.")
}

// answerTo reads the answer to the form's nth question. Text beside a chosen option is a note on that.
func (a action) answerTo(n int, question event.Question) (host.Answer, error) {
	textField := fmt.Sprint("text-", n)
	text := a.typed(textField)
	var chosen []string
	for _, value := range a.PostForm[fmt.Sprint("option-", n)] {
		if i, err := strconv.ParseUint(value, 10, 16); err == nil && int(i) < len(question.Options) {
			chosen = append(chosen, question.Options[i])
		}
	}
	switch {
	case len(chosen) == 0 && text == "":
		return host.Answer{}, badField(textField, "give an answer, or decline")
	case len(chosen) == 0:
		return host.Answer{Question: question.ID, Text: text}, nil
	case question.Multiple:
		return host.Answer{Question: question.ID, Labels: chosen, Note: text}, nil
	}
	return host.Answer{Question: question.ID, Label: chosen[0], Note: text}, nil
}

func decline(a action) (outcome, error) {
	return a.submit(host.CancelPrompt{Prompt: a.subject, By: a.viewer.Name}, "", "Declined. The model goes on without an answer.")
}

func resolve(a action) (outcome, error) {
	command := host.ResolveCall{Call: a.subject, Result: a.typed("result"), By: a.viewer.Name}
	switch event.Standing(a.PostFormValue("finding")) {
	case event.Happened:
		command.Happened = true
		return a.submit(command, "result", "Recorded: it happened. The model is told at its next step.")
	case event.NotHappened:
		return a.submit(command, "result", "Recorded: it did not happen, so it may be made again.")
	default:
		return outcome{}, badField("finding", "say whether it happened")
	}
}

func retry(a action) (outcome, error) {
	return a.submit(host.RetryTurn{Turn: a.subject, By: a.viewer.Name}, "", "A new turn carries this one on.")
}

func cancel(a action) (outcome, error) {
	return a.submit(host.Withdraw{Turn: a.subject, By: a.viewer.Name}, "", "Cancelled.")
}

func fork(a action) (outcome, error) {
	var options host.ForkOptions
	options.Turn, options.Client = a.subject, event.Client{Name: "inspector"}
	options.Command = host.CommandID("inspector", a.viewer.Name, a.session.Session.String(), a.subject.String(), a.PostFormValue("key"))
	forked, err := a.host.CreateFork(a.Context(), a.session.Session, options)
	return outcome{Message: "Forked.", Path: pathOf(forked), IsNew: true}, err
}

// submit gives a command an id that derives from all of it, so that a second click is the same command. A value that does not fit is blamed on field.
func (a action) submit(command host.Command, field, message string) (outcome, error) {
	payload, err := json.Marshal(command)
	if err != nil {
		return outcome{}, err
	}
	ack, err := a.host.Submit(a.Context(), a.session.Session, host.CommandID("inspector", string(command.Method()), string(payload)), command)
	switch {
	case err != nil:
		return outcome{}, a.explainRefusal(err, field)
	case ack.Replayed:
		message = "You had already done this, and it counts once."
	case ack.Outcome == event.Noop:
		return outcome{}, a.tooLate("This had been settled in the same way.")
	}
	return outcome{Message: message, Path: pathOf(a.session.Session)}, nil
}

func (a action) explainRefusal(err error, field string) error {
	if invalid, ok := errors.AsType[*host.InvalidError](err); ok {
		return badField(field, "%v", invalid)
	}
	if mismatch, ok := errors.AsType[*host.RequestError](err); ok {
		if mismatch.Problem == fold.AnswerInvalid || mismatch.Problem == fold.ApprovalChoiceInvalid {
			return badField(field, "%s", mismatch.Detail)
		}
		return a.tooLate(sentence(mismatch.Detail))
	}
	if mismatch, ok := errors.AsType[*host.CallError](err); ok {
		return a.tooLate(sentence(mismatch.Detail))
	}
	if rejection, ok := errors.AsType[*host.Rejection](err); ok && rejection.Reason == event.NotFailed {
		return a.tooLate("That turn has been retried, or another has followed it.")
	}
	return err
}

// tooLate says who settled the action's subject first, if that is among the session's latest events, and otherwise gives the reason.
func (a action) tooLate(reason string) error {
	refusal := &problem{Status: http.StatusConflict, Title: "This was already settled, so nothing changed", Advice: reason}
	view, err := a.view(a.session.Session)
	if err != nil {
		return refusal
	}
	for record, err := range view.RecordsBack(a.Context(), view.Seq) {
		if err != nil || record.Seq+windowEvents < view.Seq {
			break
		}
		if settledBy(record.Event) == a.subject {
			refusal.Advice = noteOn(record.Event).Text
			break
		}
	}
	return refusal
}

// settledBy returns the request or call that an event settles, or zero.
func settledBy(e event.Event) host.ID {
	switch e := e.(type) {
	case *event.ApprovalResolved:
		return e.Approval
	case *event.PromptSettled:
		return e.Prompt
	case *event.CallResolved:
		return e.Call.Item
	}
	return host.ID{}
}

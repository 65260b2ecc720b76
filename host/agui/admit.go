package agui

import (
	"context"
	"errors"
	"net/http"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// admission turns one request into the commands that its thread has not had, and finds the run that answers it.
type admission struct {
	thread  thread
	input   *runInput
	request host.ID // stands for the run's id
	by      approver

	view  *host.View // nil if there is no such thread
	found recognition
	// isSpent says that all that the request brought has been submitted.
	isSpent bool
	// idWasTaken says that the thread has had a turn under the id of the request's, so all of it must be read.
	idWasTaken bool
	// gone is a message that once started a turn, of which the thread has no trace: it was withdrawn or pruned.
	gone *clientMessage
}

// approver is what [Config.Approver] said of a request.
type approver struct {
	name    string
	allowed bool
}

// errMovedOn says that the thread is no longer as it was read.
var errMovedOn = refuse(http.StatusServiceUnavailable, "this thread is changing too fast: send the same request again")

// maxReadings is how often a request reads its thread, beside what it takes to pass over messages that are gone.
const maxReadings = 8

// admit reads the thread and acts on the request. If the thread turns out to have changed, it does so again.
func (a *admission) admit(ctx context.Context) (*run, error) {
	// A bad page is refused even by a run that would not use it.
	if _, err := fold.NewIntake(a.request, fold.UpdatePage{Turn: a.request, Page: a.input.page}); err != nil {
		return nil, err
	}
	for range maxReadings + 2*len(a.input.prompts()) {
		if err := a.read(ctx); err != nil {
			return nil, err
		}
		if run, err := a.act(ctx); !errors.Is(err, errMovedOn) {
			return run, err
		}
	}
	return nil, errMovedOn
}

func rejectionReason(err error) event.Outcome {
	if rejection, ok := errors.AsType[*host.Rejection](err); ok {
		return rejection.Reason
	}
	return ""
}

func (a *admission) read(ctx context.Context) (err error) {
	a.view, err = a.thread.view(ctx)
	if err != nil && (!is[*host.NotFoundError](err) || len(a.input.resume) > 0) {
		return err
	}
	a.found, err = recognize(ctx, a)
	return err
}

func (a *admission) act(ctx context.Context) (*run, error) {
	turn, err := a.newTurn(ctx)
	if err != nil {
		return nil, err
	}
	results, err := a.pageResults()
	if err != nil {
		return nil, err
	}
	switch {
	// A replacement ends the interrupted turn, so there is nothing to answer.
	case len(a.input.resume) > 0 && (turn == nil || turn.command.Replaces == nil):
		return a.resume(ctx, turn, results)
	case turn != nil:
		turn.command.PageResults = results
		return a.start(ctx, turn)
	case len(results) > 0 && !a.isSpent:
		if err := a.updatePage(ctx, results); err != nil {
			return nil, err
		}
		a.isSpent = true
		return nil, errMovedOn // The run is now one that has been admitted before.
	}
	return a.repeatedRun(), nil
}

func (a *admission) start(ctx context.Context, turn *newTurn) (*run, error) {
	if a.view == nil {
		view, err := a.thread.create(ctx)
		if err != nil {
			return nil, err
		}
		a.view = view
	}
	// AG-UI requires an open interrupt to be answered first.
	if pending := a.view.Pending(); pending != nil && turn.command.Replaces == nil {
		open := interruptOf(pending.Event().Fact)
		return nil, refuse(http.StatusConflict, "this thread waits for an answer to interrupt %s: send that in resume, or cancel the turn", open.ID)
	}
	if err := a.submit(ctx, turn); err != nil {
		return nil, err
	}
	return a.newRun(turn), nil
}

func (a *admission) submit(ctx context.Context, turn *newTurn) error {
	if err := a.thread.recordID(ctx, a.view); err != nil {
		return err
	}
	ack, err := a.thread.submit(ctx, turn.id, turn.command)
	switch reason := rejectionReason(err); {
	case reason == event.InvalidTarget: // The turns to replace have logged more.
	case reason == event.CommandIDConflict && !a.idWasTaken:
		a.idWasTaken = true
	case reason == event.CommandIDConflict && len(turn.messages) > 0:
		a.gone, a.idWasTaken = turn.messages[0], false
	case reason == event.CommandIDConflict, err == nil && ack.Replayed:
		a.isSpent = true
	default:
		return err
	}
	return errMovedOn
}

// updatePage needs no lasting id, since the same again changes nothing.
func (a *admission) updatePage(ctx context.Context, results []fold.PageResult) error {
	_, err := a.thread.submit(ctx, host.NewID(), fold.UpdatePage{Turn: a.view.Running().ID, Page: a.input.page, Results: results})
	return err
}

// resume settles an interrupt, and starts the turn of any prompt that came with the answer.
func (a *admission) resume(ctx context.Context, turn *newTurn, results []fold.PageResult) (*run, error) {
	if a.found.asked == nil {
		return nil, refuse(http.StatusNotFound, "this thread has no interrupt %.60q: get the thread to see which is open", a.input.resume[0].InterruptID)
	}
	isOpen := a.view.Pending() != nil && a.view.Pending().Cursor.Seq == a.found.askedAt
	if err := a.answer(ctx, isOpen, results); err != nil {
		return nil, err
	}
	if turn != nil {
		if err := a.submit(ctx, turn); err != nil {
			return nil, err
		}
	}
	return a.resumedRun(turn, isOpen), nil
}

func (a *admission) answer(ctx context.Context, isOpen bool, results []fold.PageResult) error {
	entry, asked := a.input.resume[0], a.found.asked
	answer, err := asked.command(entry, a.by.name)
	switch {
	case err != nil:
		return err
	// A client must name an interrupt to get past it, even one that was settled elsewhere.
	// Cancelling such an interrupt decides nothing, so any caller may do that to follow the turn.
	case entry.Status == statusCancelled && !isOpen:
		return nil
	case asked.isApproval() && !a.by.allowed:
		return refuse(http.StatusForbidden, "this caller may not decide approvals: wait for someone who may, or cancel the turn")
	case isOpen && (len(results) > 0 || !a.input.page.IsEmpty()):
		if err := a.updatePage(ctx, results); err != nil {
			return err
		}
	}
	// The answer is named after its interrupt, since a client that sends it again makes a new run id. 0.2.0 named it after the run.
	id := host.CommandID("agui answer", asked.ID.String())
	if a.found.settledBy == a.request {
		id = a.request
	}
	_, err = a.thread.submit(ctx, id, answer)
	switch {
	case !isSettledError(err):
		return err
	case entry.Status == statusCancelled:
		return nil
	}
	return refuse(http.StatusConflict, `this interrupt was already resolved in another way, or has expired: resume it as "cancelled" to see what came of it`)
}

func isSettledError(err error) bool {
	if mismatch, ok := errors.AsType[*host.RequestError](err); ok {
		return mismatch.Problem == fold.ApprovalAlreadyResolved || mismatch.Problem == fold.PromptAlreadySettled
	}
	return rejectionReason(err) == event.CommandIDConflict
}

package agui

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// admission is a run whose commands are stored.
type admission struct {
	// after is a place in the log before all of the run's events, and after those of any earlier run of its turn.
	after host.Cursor
	// turns are those that the run follows, in order. It has two if it answers an interrupt and brings a prompt.
	turns []host.ID
	// repeated says that an earlier request may have started the run, so the client may have some of its events.
	repeated bool
}

// admitPrompt starts a turn, or finds the one that the same run has started before.
func (t thread) admitPrompt(ctx context.Context, input *runInput) (admission, error) {
	turn := t.runCommand(input.RunID)
	start, err := startTurn(turn, input)
	if err != nil {
		return admission{}, err
	}
	view, err := t.viewOrCreate(ctx)
	if err != nil {
		return admission{}, err
	}
	if err := checkNotInterrupted(ctx, view, turn); err != nil {
		return admission{}, err
	}
	ack, err := t.host.Submit(ctx, t.session, turn, start)
	if err != nil {
		return admission{}, err
	}
	run := admission{after: view.Cursor, turns: []host.ID{turn}, repeated: ack.Replayed}
	if ack.Replayed {
		run.after, err = t.beforeTurn(ctx, turn)
	}
	return run, err
}

// startTurn returns the command for a request's prompt. It checks it first, so that a bad request changes nothing.
func startTurn(turn host.ID, input *runInput) (host.StartTurn, error) {
	prompt, err := input.prompt()
	if err != nil {
		return host.StartTurn{}, err
	}
	start := host.StartTurn{Input: prompt}
	_, err = fold.NewIntake(turn, start)
	return start, err
}

// checkNotInterrupted refuses a new prompt for a thread with an open interrupt, as AG-UI requires.
func checkNotInterrupted(ctx context.Context, view *host.View, turn host.ID) error {
	pending := view.Pending()
	if pending == nil || view.Unfinished(turn) {
		return nil
	}
	_, err := view.Result(ctx, turn)
	if is[*host.TurnNotFoundError](err) {
		open := interruptOf(pending.Event().Fact)
		return refuse(http.StatusConflict, "this thread waits for an answer to interrupt %s: send that in resume, or cancel the turn", open.ID)
	}
	return err
}

// beforeTurn returns a place in the log just before the first event of a turn that has been admitted.
func (t thread) beforeTurn(ctx context.Context, turn host.ID) (host.Cursor, error) {
	view, err := t.view(ctx)
	if err != nil {
		return host.Cursor{}, err
	}
	if slices.ContainsFunc(view.Queue(), func(queued host.QueuedTurn) bool { return queued.ID == turn }) {
		return view.Cursor, nil
	}
	for e, err := range view.Before(ctx, host.Cursor{}) {
		if err != nil {
			return host.Cursor{}, err
		}
		started, _ := e.Fact.(*event.TurnStarted)
		withdrawn, _ := e.Fact.(*event.TurnUnqueued)
		if started != nil && started.Turn == turn || withdrawn != nil && withdrawn.Turn == turn {
			return host.Cursor{Session: t.session, Seq: e.Cursor.Seq - 1}, nil
		}
	}
	return host.Cursor{}, &host.TurnNotFoundError{Session: t.session, Turn: turn}
}

// approver is what [Config.Approver] said of a request.
type approver struct {
	name    string
	allowed bool
}

// admitResume settles an interrupt, unless the same run has done so before. The run begins where the interrupted one ended.
func (t thread) admitResume(ctx context.Context, input *runInput, by approver) (admission, error) {
	entry, commandID := input.Resume[0], t.runCommand(input.RunID)
	view, err := t.view(ctx)
	if err != nil {
		return admission{}, err
	}
	asked, at, err := findInterrupt(ctx, view, entry.InterruptID)
	if err != nil {
		return admission{}, err
	}
	answer, err := asked.command(entry, by.name)
	if err != nil {
		return admission{}, err
	}
	isOpen := view.Pending() != nil && view.Pending().Cursor == at
	run := admission{after: at, turns: []host.ID{asked.turn}, repeated: !isOpen}

	var nextPrompt host.Command
	nextTurn := host.CommandID("agui prompt after", commandID.String())
	if input.hasPromptAfterInterrupt() {
		nextPrompt, err = startTurn(nextTurn, input)
		if err != nil {
			return admission{}, err
		}
		run.turns = append(run.turns, nextTurn)
	}

	// A client must name an interrupt to get past it, even one that was settled elsewhere.
	// Cancelling such an interrupt decides nothing, so any caller may do that to follow the turn.
	mayApprove := by.allowed || !asked.isApproval()
	onlyFollows := entry.Status == statusCancelled && !isOpen
	switch {
	case mayApprove:
		_, err = t.host.Submit(ctx, t.session, commandID, answer)
		if err != nil && (entry.Status != statusCancelled || !isSettledError(err)) {
			return admission{}, err
		}
	case !onlyFollows:
		return admission{}, refuse(http.StatusForbidden, "this caller may not decide approvals: wait for someone who may, or cancel the turn")
	}
	if nextPrompt == nil {
		return run, nil
	}
	_, err = t.host.Submit(ctx, t.session, nextTurn, nextPrompt)
	return run, err
}

func isSettledError(err error) bool {
	mismatch, ok := errors.AsType[*host.RequestError](err)
	return ok && (mismatch.Problem == fold.ApprovalAlreadyResolved || mismatch.Problem == fold.PromptAlreadySettled)
}

// findInterrupt returns one of the thread's interrupts, open or not, and its place in the log.
func findInterrupt(ctx context.Context, view *host.View, idText string) (*interrupt, host.Cursor, error) {
	unknown := refuse(http.StatusNotFound, "this thread has no interrupt %.60q: get the thread to see which is open", idText)
	id, err := host.ParseID(idText)
	if err != nil {
		return nil, host.Cursor{}, unknown
	}
	if pending := view.Pending(); pending != nil {
		if open := interruptOf(pending.Event().Fact); open.ID == id {
			return open, pending.Cursor, nil
		}
	}
	for e, err := range view.Before(ctx, host.Cursor{}) {
		if err != nil {
			return nil, host.Cursor{}, err
		}
		if asked := interruptOf(e.Fact); asked != nil && asked.ID == id {
			return asked, e.Cursor, nil
		}
	}
	return nil, host.Cursor{}, unknown
}

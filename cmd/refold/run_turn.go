package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// turnRun runs one turn and shows it as it happens, or shows it as it was recorded.
type turnRun struct {
	*app
	session   host.ID
	id        host.ID
	command   host.StartTurn
	continues bool // it outlives this process
	quiet     bool // its messages are not printed

	replayed       bool      // its command had been admitted before
	started, ended bool      // its first and its last event have been shown
	liveFrom       event.Seq // earlier deltas are not streamed, since their message may have failed
	printedBytes   int       // how many bytes of the open agent message have been printed
}

// startCommand returns the id that starts the turn's session, if it is given
// none. Deriving that from the turn's id leads a repeat back to the same session.
func (t *turnRun) startCommand() host.ID { return event.Derive(t.id, "run") }

// run submits the turn, and returns once it has ended.
func (t *turnRun) run(ctx context.Context, session *host.Session) (result host.TurnResult, err error) {
	before, err := session.View(ctx)
	if err != nil {
		return result, err
	}
	defer func() {
		if err != nil {
			t.abandon(ctx, session)
		}
	}()
	ack, err := session.Submit(underInheritedSpan(ctx), t.id, t.command)
	if err != nil {
		return result, err
	}
	t.replayed = ack.Replayed
	t.liveFrom = before.Cursor.Seq
	if ack.Replayed && !before.Unfinished(t.id) {
		return t.reprint(ctx, before)
	}
	// Following starts with whatever is running, since an earlier turn may be waiting for the user too.
	for e, err := range session.Subscribe(ctx, before.LastIdle()) {
		if err != nil {
			return result, err
		}
		if err := t.show(e); err != nil {
			return result, err
		}
		if err := t.respond(ctx, session, e); err != nil {
			return result, err
		}
		if t.ended {
			break
		}
	}
	return session.Await(context.WithoutCancel(ctx), t.id)
}

// abandon ends the turn when this process must stop first. It leaves a continuing
// turn for the next host, unless the user pressed Ctrl-C.
func (t *turnRun) abandon(ctx context.Context, session *host.Session) {
	leave := t.continues && receivedSignal(ctx) != syscall.SIGINT
	ctx = context.WithoutCancel(ctx)
	view, err := session.View(ctx)
	if err != nil || !view.Unfinished(t.id) {
		return
	}
	if leave {
		t.notef("to finish the turn and get its answer, run this again with --command-id %s", t.id)
		return
	}
	if view.Turn == t.id && len(view.Queue()) > 0 {
		_ = session.Close(ctx) // This cancels the turn too. A command would launch the next, only for this process to stop that.
		return
	}
	_, _ = session.Submit(ctx, host.NewID(), host.Withdraw{Turn: t.id})
}

// reprint shows a turn that has ended.
func (t *turnRun) reprint(ctx context.Context, view *host.View) (host.TurnResult, error) {
	result, err := view.Result(ctx, t.id)
	_, pruned := errors.AsType[*host.TruncatedError](err)
	_, unqueued := errors.AsType[*host.TurnNotFoundError](err)
	if pruned || unqueued {
		return result, errors.New("the command was already admitted, and its turn has since been pruned or unqueued: use a new command id to run it again")
	}
	if err != nil {
		return result, err
	}
	start, err := t.findStart(ctx, view)
	if err != nil {
		return result, err
	}
	t.started = true
	for e, err := range view.After(ctx, start) {
		if err == nil {
			err = t.show(e)
		}
		if err != nil || t.ended {
			return result, err
		}
	}
	return result, nil
}

// findStart returns the cursor of the event that started the turn.
func (t *turnRun) findStart(ctx context.Context, view *host.View) (host.Cursor, error) {
	for e, err := range view.Before(ctx, host.Cursor{}) {
		if err != nil {
			return host.Cursor{}, err
		}
		if started, ok := e.Fact.(*event.TurnStarted); ok && started.Turn == t.id {
			return e.Cursor, nil
		}
	}
	return host.Cursor{}, fmt.Errorf("the command's turn never started: %w", &host.TurnNotFoundError{Session: t.session, Turn: t.id})
}

// show prints an event, if it is one of this turn's.
func (t *turnRun) show(e host.ViewEvent) error {
	if started, ok := e.Fact.(*event.TurnStarted); ok && started.Turn == t.id {
		t.started = true
	}
	if !t.started {
		return nil
	}
	if d := e.Delta; d != nil && d.Type == event.AgentMessage && e.Cursor.Seq >= t.liveFrom {
		t.stream(d.Offset, d.Text)
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		if fact.Type == event.Compaction {
			t.notef("compacting the context")
		}
		if fact.Call != nil && len(fact.Call.Questions) == 0 {
			t.notef("tool %s %s", oneLine(fact.Call.Tool, 80), oneLine(string(fact.Call.Args), 160))
		}
	case *event.ItemEnded:
		t.showEnd(fact)
	case *event.ItemUpdated:
		if fact.Call != nil && fact.Status == event.InProgress {
			t.notef("tool %s: %s", oneLine(fact.Call.Tool, 80), oneLine(fact.Text, 160))
		}
	case *event.RetryScheduled:
		t.notef("attempt %d failed (%s); trying again in %s", fact.Attempt, oneLine(fact.Reason, 200), roundedMs(fact.DelayMs))
	case *event.WaitBegan:
		if followsRetryScheduled := fact.Failed && fact.Item == (host.ID{}); !followsRetryScheduled {
			t.notef("waiting %s", waitInWords(host.Wait{Kind: fact.For, ID: fact.Item, Due: fact.Due, Reason: fact.Reason}))
		}
	case *event.CallResolved:
		t.notef("tool %s: %s", oneLine(fact.Call.Tool, 80), resolutionInWords(fact))
	case *event.TurnEnded:
		t.ended = true
	}
	return t.stdout.Flush()
}

// showEnd prints a call's outcome, or the rest of a message. A message
// that broke off is printed only if some of it has been streamed already.
func (t *turnRun) showEnd(item *event.ItemEnded) {
	switch {
	case item.Call != nil && item.OutcomeUnknown:
		t.notef("tool %s %s, and its outcome is unknown (call %s): %s", oneLine(item.Call.Tool, 80), item.Status, item.ID, oneLine(item.Text, 160))
	case item.Call != nil:
		t.notef("tool %s %s: %s", oneLine(item.Call.Tool, 80), item.Status, oneLine(item.Text, 160))
	case item.Type == event.AgentMessage && (item.Status != event.Failed || t.printedBytes > 0):
		t.stream(0, item.Text+"\n")
		t.printedBytes = 0
	}
}

// stream prints what is new of text, which starts at offset in the open message. Control characters are escaped only for a terminal.
func (t *turnRun) stream(offset int, text string) {
	if t.quiet || offset > t.printedBytes || offset+len(text) <= t.printedBytes {
		return
	}
	var out io.Writer = t.stdout
	if isTerminal(os.Stdout) {
		out = t.safeStdout()
	}
	_, _ = io.WriteString(out, text[t.printedBytes-offset:])
	t.printedBytes = offset + len(text)
}

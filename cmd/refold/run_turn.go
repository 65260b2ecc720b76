package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// turn shows one turn as it happens, or as it was recorded, less any stream that broke off.
type turn struct {
	*app
	session host.ID
	id      host.ID
	command host.StartTurn
	quiet   bool

	started  bool
	printed  int // bytes of the open agent message
	answer   string
	ended    *event.TurnEnded
	replayed bool
}

func (t *turn) run(ctx context.Context, session *host.Session) error {
	before, err := session.View(ctx)
	if err != nil {
		return err
	}
	ack, err := session.Submit(ctx, t.id, t.command)
	if err != nil {
		return err
	}
	t.replayed = ack.Replayed
	if ack.Replayed && !before.Unfinished(t.id) {
		return t.reprint(ctx, before)
	}
	// From the start of whatever is running, since an earlier turn may be waiting for the user too.
	for e, err := range session.Subscribe(ctx, before.LastIdle()) {
		if err == nil {
			err = errors.Join(t.show(e), t.respond(ctx, session, e))
		}
		if err != nil && !t.started {
			// Closing cancels a running turn, but would keep this one for the next host.
			_, _ = session.Submit(context.WithoutCancel(ctx), host.NewID(), host.Unqueue{Turn: t.id})
		}
		if err != nil || t.ended != nil {
			return err
		}
	}
	return nil
}

func (t *turn) reprint(ctx context.Context, view *host.View) error {
	t.replayed = true
	earliest, err := view.Earliest(ctx)
	if err != nil {
		return err
	}
	for e, err := range view.After(ctx, earliest) {
		if item, ok := e.Fact.(*event.ItemEnded); ok && item.Command == t.id && item.Text != t.command.Input.Text {
			err = &host.Rejection{Command: t.id, Reason: event.CommandIDConflict}
		}
		if err == nil {
			err = t.show(e)
		}
		if err != nil || t.ended != nil {
			return err
		}
	}
	return fmt.Errorf("the command was already admitted, and its turn has since been pruned or unqueued: %w", &host.TurnNotFoundError{Session: t.session, Turn: t.id})
}

func (t *turn) show(e host.ViewEvent) error {
	if started, ok := e.Fact.(*event.TurnStarted); ok && started.Turn == t.id {
		t.started = true
	}
	if !t.started {
		return nil
	}
	if d := e.Delta; d != nil && d.Type == event.AgentMessage {
		t.stream(d.Offset, d.Text)
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		if fact.Call != nil && len(fact.Call.Questions) == 0 {
			t.notef("tool %s %s", oneLine(fact.Call.Tool, 80), oneLine(string(fact.Call.Args), 160))
		}
	case *event.ItemEnded:
		t.showEnd(fact)
	case *event.RetryScheduled:
		t.notef("attempt %d of %d failed (%s); trying again", fact.Attempt, fact.MaxAttempts, fact.Reason)
	case *event.TurnEnded:
		t.ended = fact
	}
	return t.stdout.Flush()
}

func (t *turn) showEnd(item *event.ItemEnded) {
	switch {
	case item.Call != nil:
		t.notef("tool %s %s: %s", oneLine(item.Call.Tool, 80), item.Status, oneLine(item.Text, 160))
	case item.Type == event.AgentMessage && (item.Status != event.Failed || t.printed > 0):
		t.stream(0, item.Text+"\n")
		if t.printed = 0; item.Status == event.Completed {
			t.answer = item.Text
		}
	}
}

// stream prints what is new of text, which starts at offset in the open message. A pipe gets it exactly.
func (t *turn) stream(offset int, text string) {
	if t.quiet || offset > t.printed || offset+len(text) <= t.printed {
		return
	}
	var out io.Writer = t.stdout
	if isTerminal(os.Stdout) {
		out = t.out()
	}
	_, _ = io.WriteString(out, text[t.printed-offset:])
	t.printed = offset + len(text)
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type runCmd struct {
	Prompt    []string    `arg:"" optional:"" help:"What to say. With none, or -, it is read from stdin."`
	Session   *string     `placeholder:"ID" help:"Continue this session instead of starting one."`
	CommandID idValue     `placeholder:"UUID" help:"Makes the run safe to repeat: the same id again, with the same --session or again with none, prints the recorded answer and runs nothing."`
	Label     labelValues `placeholder:"KEY=VALUE" help:"Pin a label, by which refold ls finds the session. Can be repeated."`
	JSON      bool        `help:"Print the result as one JSON object instead of streaming the answer."`
	engineFlags
}

func (*runCmd) Help() string {
	return "The answer goes to stdout, and the session's id and tool calls to stderr. On a terminal it asks for approvals " +
		"and answers; without one it declines them. Ctrl-C cancels the turn.\n\nExample:\n\n\trefold run \"hello\""
}

func (c *runCmd) Run(ctx context.Context, a *app) (err error) {
	if c.NoSessionLog && c.Session != nil {
		return usageError("--session continues a stored session, which --no-session-log cannot open: drop one of them")
	}
	if c.CommandID != (idValue{}) {
		c.continueByDefault()
	}
	surviveClosedPipes()
	cfg, _, err := c.engine(a, nil)
	if err != nil {
		return err
	}
	h, err := newHost(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close(context.WithoutCancel(ctx))) }()
	prompt, err := interruptible(ctx, func() (string, error) { return c.prompt(a) })
	if err != nil {
		return err
	}
	t := &turn{app: a, id: cmp.Or(host.ID(c.CommandID), host.NewID()), command: host.StartTurn{Input: host.Input{Text: prompt}}, quiet: c.JSON}
	if _, err := fold.NewIntake(t.id, t.command); err != nil {
		return usageError("the prompt cannot be used: %w", err)
	}
	if err := c.runTurn(ctx, h, t); err != nil {
		return err
	}
	if c.JSON {
		err = a.printJSON(t.result())
	}
	return errors.Join(err, t.failure())
}

func (c *runCmd) prompt(a *app) (string, error) {
	if prompt := strings.Join(c.Prompt, " "); len(c.Prompt) > 0 && prompt != "-" {
		return prompt, nil
	}
	if len(c.Prompt) == 0 && isTerminal(os.Stdin) {
		return "", usageError(`give a prompt, as in refold run "hello", or pipe one in`)
	}
	text, err := io.ReadAll(io.LimitReader(asText(a.stdin), fold.MaxTextBytes+1))
	if len(text) > fold.MaxTextBytes {
		return "", usageError("the prompt is larger than %d MiB", fold.MaxTextBytes>>20)
	}
	return strings.Trim(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), err
}

// runTurn finds the turn in its session's log, or else runs it.
func (c *runCmd) runTurn(ctx context.Context, h *host.Host, t *turn) (err error) {
	// Without --session, the command id alone must lead a repeat back to its session.
	start := event.Derive(t.id, "run")
	t.session = host.SessionFor(start)
	exists := c.Session != nil
	if exists {
		if t.session, err = findSession(ctx, h, *c.Session); err != nil {
			return err
		}
	}
	if c.CommandID != (idValue{}) && h.Durable() {
		view, err := h.Read(ctx, t.session)
		if _, missing := errors.AsType[*host.NotFoundError](err); err != nil && !missing {
			return err
		}
		// A turn that has ended is only read: loading the session would launch what is queued there.
		if exists = exists || err == nil; err == nil && hasEnded(ctx, view, t.id) {
			t.notef("session %s", t.session)
			return t.reprint(ctx, view)
		}
	}

	var session *host.Session
	open := host.OpenOptions{Client: event.Client{Name: "refold", Version: version}}
	if exists {
		open.Plugins = c.Label.labels.Options()
		session, err = h.Resume(ctx, t.session, open)
	} else {
		open.Command = start
		workspace, _ := os.Getwd()
		session, err = h.Start(ctx, host.StartOptions{OpenOptions: open, Labels: c.Label.labels, Workspace: fold.Clean(workspace, fold.MaxNoteBytes)})
	}
	if err != nil {
		return err
	}
	if h.Durable() {
		t.notef("session %s", t.session)
	} else {
		t.notef("session %s (ephemeral)", t.session)
	}
	return t.run(ctx, session)
}

func hasEnded(ctx context.Context, view *host.View, turn host.ID) bool {
	_, err := view.Result(ctx, turn)
	return err == nil
}

type runResult struct {
	Session  host.ID          `json:"sessionId"`
	Command  host.ID          `json:"commandId"`
	Turn     host.ID          `json:"turnId"`
	Terminal event.Status     `json:"terminal"`
	Answer   string           `json:"answer"`
	Replayed bool             `json:"replayed"`
	Reason   string           `json:"reason,omitzero"`
	Error    *event.TurnError `json:"error,omitzero"`
	Usage    *event.Usage     `json:"usage,omitzero"`
}

func (t *turn) result() runResult {
	return runResult{t.session, t.id, t.id, t.ended.Terminal, t.answer, t.replayed, t.ended.Reason, t.ended.Error, t.ended.Usage}
}

func (t *turn) failure() error {
	switch {
	case t.ended.Error != nil:
		return fmt.Errorf("the turn failed (%s): %w", t.ended.Error.Kind, t.ended.Error)
	case t.ended.Terminal != event.Completed:
		return fmt.Errorf("the turn ended %s (%s): run it again under a new command id", t.ended.Terminal, t.ended.Reason)
	}
	return nil
}

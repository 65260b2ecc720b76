package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type runCmd struct {
	Prompt    []string    `arg:"" optional:"" help:"What to say. With none it is read from stdin, and a - at its end appends stdin."`
	Session   *string     `placeholder:"ID" help:"Continue this session instead of starting one."`
	CommandID idValue     `placeholder:"UUID" help:"Makes the run safe to repeat: the same id again, with the same --session or again with none, finishes the turn if it was interrupted, and otherwise prints the recorded answer."`
	Label     labelValues `placeholder:"KEY=VALUE" help:"Pin a label, by which refold ls finds the session. Can be repeated."`
	JSON      bool        `help:"Print the result as one JSON object instead of streaming the answer."`
	engineFlags
}

func (*runCmd) Help() string {
	return "The answer goes to stdout, and the session's id and tool calls to stderr. On a terminal it asks for approvals " +
		"and answers; without one it declines them. Ctrl-C cancels the turn.\n\n" +
		"Examples:\n\n\trefold run \"hello\"\n\tgit diff | refold run \"review this\" -"
}

func (c *runCmd) Run(ctx context.Context, a *app) (err error) {
	if c.NoSessionLog && c.Session != nil {
		return usageError("--session continues a stored session, which --no-session-log cannot open: drop one of them")
	}
	if c.CommandID != (idValue{}) {
		c.useServiceDefaults()
	}
	c.failsIfUnreachable = true
	surviveClosedPipes()
	cfg, _, err := c.fullConfig(a, nil)
	if err != nil {
		return err
	}
	cfg.Unattended = !isTerminal(os.Stdin)
	h, err := a.newHost(cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.Close(context.WithoutCancel(ctx))) }()
	prompt, err := a.readPrompt(ctx, c.Prompt)
	if err != nil {
		return err
	}
	if !promptTakesStdin(c.Prompt) {
		warned := a.warnOfUnreadInput()
		if !warned {
			defer a.warnOfUnreadInput() // The input may not have arrived yet.
		}
	}

	t := &turnRun{
		app:       a,
		id:        cmp.Or(host.ID(c.CommandID), host.NewID()),
		command:   host.StartTurn{Input: host.Input{Text: prompt}},
		continues: cfg.Interrupted == host.Continue,
		quiet:     c.JSON,
	}
	if _, err := fold.NewIntake(t.id, t.command); err != nil {
		return usageError("the prompt cannot be used: %w", err)
	}
	result, err := c.runTurn(ctx, h, t)
	if err != nil {
		return err
	}
	if c.JSON {
		err = a.printJSON(runResult{
			Session: t.session, Command: t.id, Turn: t.id, Replayed: t.replayed,
			Terminal: result.Terminal, Answer: result.Answer, Reason: result.Reason, Error: result.Error, Usage: result.Usage,
		})
	}
	return errors.Join(err, failureOf(result))
}

// runTurn prints the turn from its session's log if it has ended, and otherwise runs it.
func (c *runCmd) runTurn(ctx context.Context, h *host.Host, t *turnRun) (result host.TurnResult, err error) {
	t.session = host.SessionFor(t.startCommand())
	exists := c.Session != nil
	if exists {
		t.session, err = findSession(ctx, h, *c.Session)
		if err != nil {
			return result, err
		}
	}
	// A repeat is looked up without loading the session, which would launch the other turns that are queued there.
	if c.CommandID != (idValue{}) && h.Durable() {
		ack, err := h.Recall(ctx, t.session, t.id, t.command)
		if _, missing := errors.AsType[*host.NotFoundError](err); err != nil && !missing {
			return result, err
		}
		exists = exists || err == nil
		t.replayed = ack.Replayed
	}
	if t.replayed {
		view, err := h.Read(ctx, t.session)
		if err != nil {
			return result, err
		}
		if !view.Unfinished(t.id) {
			t.notef("session %s", t.session)
			return t.reprint(ctx, view)
		}
	}

	session, err := c.open(ctx, h, t, exists)
	if err != nil {
		return result, err
	}
	if h.Durable() {
		t.notef("session %s", t.session)
	} else {
		t.notef("session %s (ephemeral)", t.session)
	}
	return t.run(ctx, session)
}

func (c *runCmd) open(ctx context.Context, h *host.Host, t *turnRun, exists bool) (*host.Session, error) {
	open := host.OpenOptions{Client: thisClient}
	if exists {
		if err := checkNoServiceRuns(ctx, h, t.session); err != nil {
			return nil, err
		}
		open.Plugins = c.Label.labels.Options()
		return h.Resume(ctx, t.session, open)
	}
	open.Command = t.startCommand()
	workspace, _ := os.Getwd()
	return h.Start(ctx, host.StartOptions{OpenOptions: open, Labels: c.Label.labels, Workspace: fold.Clean(workspace, fold.MaxNoteBytes)})
}

// checkNoServiceRuns refuses a session whose unfinished turn is a service's, which this command would carry on with another model and other tools.
func checkNoServiceRuns(ctx context.Context, h *host.Host, session host.ID) error {
	view, err := h.View(ctx, session)
	if err == nil && view.UnfinishedPool() != "" {
		return &host.PoolError{Session: session, Pool: view.UnfinishedPool()}
	}
	return err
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

// failureOf returns an error unless the turn completed.
func failureOf(result host.TurnResult) error {
	switch {
	case result.Error != nil:
		return fmt.Errorf("the turn failed (%s): %w", result.Error.Kind, result.Error)
	case result.Terminal != event.Completed:
		return fmt.Errorf("the turn ended %s (%s): run it again under a new command id", result.Terminal, result.Reason)
	}
	return nil
}

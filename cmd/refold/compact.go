package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
	"github.com/refold/refold/host/stored"
)

type compactCmd struct {
	sessionArg
	JSON bool `help:"Print the result as JSON."`
	endpointFlags
}

func (*compactCmd) Help() string {
	return "The model writes a summary, which takes the place of the conversation in its later requests. The transcript stays whole. " +
		"If a host has the session loaded, the exit code is 4.\n\nExample:\n\n\trefold compact release-notes --base-url http://localhost:8080/v1"
}

type compactResult struct {
	Session   host.ID `json:"sessionId"`
	Compacted bool    `json:"compacted"`
}

func (c *compactCmd) Run(ctx context.Context, a *app) (err error) {
	assistant, err := c.newAgent(a)
	if err != nil {
		return err
	}
	// This host runs no turn and has no tools, so its ceiling must not narrow the session's mode.
	st, err := a.newStoreHost(host.Config{Model: c.Model, Approval: host.Policy{Ceiling: event.AllowAll}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close(context.WithoutCancel(ctx))) }()
	id, err := findSession(ctx, st.Host, c.Session)
	if err != nil {
		return err
	}
	if err := c.check(ctx, st, id); err != nil {
		return err
	}
	open := host.OpenOptions{Client: thisClient, NewRunner: echo.New}
	if assistant.Model != nil {
		open.NewRunner = assistant.New
	}
	session, err := st.Resume(ctx, id, open)
	if err != nil {
		return err
	}
	compacted, err := withSpinner("compacting", func() (bool, error) { return compact(ctx, session) })
	if err != nil {
		return err
	}
	if !compacted {
		return a.report(c.JSON, compactResult{id, false}, "%s has nothing new to compact", id)
	}
	return a.report(c.JSON, compactResult{id, true}, "compacted %s", id)
}

// check refuses a session that loading or summarising here would harm.
func (c *compactCmd) check(ctx context.Context, st storeHost, id host.ID) error {
	if err := st.checkNotLoaded(ctx, id); err != nil {
		return err
	}
	view, err := st.Read(ctx, id)
	if err != nil {
		return err
	}
	if pool := view.UnfinishedPool(); pool != "" {
		return &host.PoolError{Session: id, Pool: pool}
	}
	if state := stored.StateOf(view); state.Unfinished() || len(state.Unsettled) > 0 {
		return fmt.Errorf("session %s has an unfinished turn, which would run here without its tools: resume it first, as `refold run --session` does", id)
	}
	if model := view.Model.ID; c.BaseURL == "" && model != "" && model != echo.Model {
		return configError("session %s uses the model %q, and the echo runner's summary would replace its context: pass --base-url", id, model)
	}
	return nil
}

// compact has the session summarised, and waits for that. It reports false if there has been no turn since the last summary.
func compact(ctx context.Context, session *host.Session) (bool, error) {
	view, err := session.View(ctx)
	if err != nil || view.Turns == 0 {
		return false, err
	}
	// A compaction that an earlier host was asked for may be under way already. It serves as well.
	if !view.Busy() {
		ack, err := session.Submit(ctx, host.NewID(), host.Compact{})
		if err != nil || ack.Outcome == event.Noop {
			return false, err
		}
	}
	for e, err := range session.Subscribe(ctx, view.LastIdle()) {
		if err != nil {
			return false, err
		}
		item, ended := e.Fact.(*event.ItemEnded)
		if !ended || item.Type != event.Compaction {
			continue
		}
		if item.Status != event.Completed {
			return false, fmt.Errorf("the summary ended %s, and the context is as it was: %s", item.Status, item.Failure)
		}
		return true, nil
	}
	return false, errors.New("the session closed before its summary was written")
}

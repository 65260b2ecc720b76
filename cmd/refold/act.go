package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// This file has what the commands that act on a session share. Their host has no
// runner, so it relays a command to the session's host, or else only stores it.

// takeUpLimit is how long an action waits to see a host take its turn up. A pool looks twice a second.
const takeUpLimit = 3 * time.Second

// actionFlags are those of every command that acts on a session.
type actionFlags struct {
	sessionArg
	By   string `placeholder:"NAME" help:"Who does this, for the log. Default: your user name."`
	JSON bool   `help:"Print the result as JSON."`
}

// action is one such command's session, and who is acting on it.
type action struct {
	*app
	host storeHost
	view *host.View // before the action
	by   string
}

// actionResult is what an action did.
type actionResult struct {
	Session host.ID `json:"sessionId"`
	Done    string  `json:"done"` // such as "approved"
	Subject host.ID `json:"id"`   // the request, call or turn
	// Repeated says that it had been done before, and that nothing has changed now.
	Repeated bool `json:"repeated"`
	// NeedsHost says that the session has work which no host has taken up.
	NeedsHost bool `json:"needsHost"`
}

// act finds the session, has do act on it, and reports that.
func (f actionFlags) act(ctx context.Context, a *app, do func(*action) (actionResult, error)) (err error) {
	st, err := a.existingStoreHost(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, st.Close(context.WithoutCancel(ctx))) }()
	id, err := findSession(ctx, st.Host, f.Session)
	if err != nil {
		return err
	}
	view, err := st.Read(ctx, id)
	if err != nil {
		return err
	}
	result, err := do(&action{app: a, host: st, view: view, by: cmp.Or(f.By, userName())})
	if err != nil {
		return err
	}
	result.Session = id
	advice, err := st.awaitTakeUp(ctx, id)
	if err != nil {
		advice = fmt.Sprintf("it is stored, but whether a host takes the turn up is not known: %v", err)
	}
	result.NeedsHost = advice != ""
	verb := result.Done
	if result.Repeated {
		verb = "already " + verb
	}
	err = a.report(f.JSON, result, "%s %s", verb, result.Subject)
	if result.NeedsHost {
		a.notef("%s", advice)
	}
	return err
}

func userName() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return "uid " + strconv.Itoa(os.Getuid())
}

// submitOnce submits a command under an id that derives from all of it, so that the same command again gets the same answer.
func (a *action) submitOnce(ctx context.Context, done string, command host.Command) (actionResult, error) {
	payload, err := json.Marshal(command)
	if err != nil {
		return actionResult{}, err
	}
	return a.submit(ctx, done, host.CommandID("refold", string(command.Method()), string(payload)), command)
}

func (a *action) submit(ctx context.Context, done string, id host.ID, command host.Command) (actionResult, error) {
	ack, err := a.host.Submit(ctx, a.view.Session, id, command)
	return actionResult{Done: done, Subject: ack.Subject, Repeated: ack.Replayed || ack.Outcome == event.Noop}, err
}

// awaitTakeUp returns "" once a session has a host or needs none, and otherwise what to do about that.
func (st storeHost) awaitTakeUp(ctx context.Context, id host.ID) (advice string, err error) {
	limit, ticks := time.After(takeUpLimit), time.Tick(followInterval)
	for {
		// The lease comes first, since a host may take the work up, finish it and let go between the two.
		leased, err := st.store.Leased(ctx, id)
		if err != nil || leased {
			return "", err
		}
		view, err := st.Read(ctx, id)
		if err != nil || view.Phase != host.PhaseRunning && view.Phase != host.PhaseStranded {
			return "", err
		}
		pool := view.UnfinishedPool()
		if pool == "" {
			return "no host takes the turn up, since it is in no pool: it goes on when a client resumes the session, as `refold run --session` does", nil
		}
		select {
		case <-ticks:
		case <-limit:
			return fmt.Sprintf("no host has taken the turn up: it goes on when one of the pool %q is running", pool), nil
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/refold/refold/host"
)

// featureNames are the columns of the table, in the order in which [featureRun.timeAll] fills them.
var featureNames = []string{"New session and turn", "Next turn", "Read history", "List", "Fork", "Compact", "Delete", "Approved tool call", "Child session"}

// featureRun is one client of one host, with inputs of one size.
type featureRun struct {
	host    *host.Host
	runner  *featureRunner
	client  client
	size    featureSize
	repeats int
}

// clientSession is a session as the client names it, and as the host does.
type clientSession struct {
	name string
	id   host.ID
}

func (r featureRun) timeAll() ([]samples, error) {
	grown, grownErr := r.newSession(r.size.turns)
	// Turns with calls get their own session, so that their large results do not add to what is forked and deleted.
	calling, callingErr := r.newSession(1)
	if err := errors.Join(grownErr, callingErr); err != nil {
		return nil, err
	}
	prompt := promptOf(r.size.promptBytes)
	features := []struct {
		use     func() error
		repeats int
	}{
		{func() error { _, err := r.client.start(prompt); return err }, r.repeats},
		{func() error { return r.client.turn(grown.name, shortPrompt) }, r.repeats},
		{func() error { return r.readHistory(grown.name) }, r.repeats},
		{r.client.list, r.repeats},
		{func() error { return r.client.fork(grown.name) }, r.repeats},
		{func() error { return r.client.compact(grown.name) }, 1}, // a second one would have nothing to summarise
		{func() error { return r.client.erase(grown.name) }, 1},
		{func() error { return r.callTool(calling.name) }, r.repeats},
		{func() error { return r.callChild(calling.name) }, r.repeats},
	}
	seconds := make([]samples, len(features))
	for i, feature := range features {
		var err error
		seconds[i], err = timeRepeatedly(feature.use, feature.repeats)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", featureNames[i], err)
		}
	}
	// The children would otherwise be in the list that the next interface reads.
	return seconds, r.host.Erase(context.Background(), calling.id)
}

// timeRepeatedly returns nil for a feature that the interface lacks.
func timeRepeatedly(use func() error, repeats int) (seconds samples, err error) {
	for range repeats {
		took, err := timed(use)
		if errors.Is(err, errors.ErrUnsupported) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		seconds = append(seconds, took.Seconds())
	}
	return seconds, nil
}

// clientHasOwnHost reports whether the client is another process, which has only the echo runner.
func (r featureRun) clientHasOwnHost() bool {
	_, isCLI := r.client.(cliClient)
	return isCLI
}

// newSession has the client make a session, and adds its other turns through the Go API, which is quicker.
func (r featureRun) newSession(turns int) (clientSession, error) {
	title := host.NewID().String()
	name, err := r.client.start(title + " " + shortPrompt)
	if err != nil {
		return clientSession{}, err
	}
	found, err := r.host.Find(context.Background(), host.Query{Title: title})
	if err != nil {
		return clientSession{}, err
	}
	if len(found.Sessions) != 1 {
		return clientSession{}, fmt.Errorf("%d sessions have the title of the new one", len(found.Sessions))
	}
	session := clientSession{name: name, id: found.Sessions[0].Session}
	for range turns - 1 {
		if err := (goClient{r.host}).turn(session.id.String(), shortPrompt); err != nil {
			return clientSession{}, err
		}
	}
	isLoadedHere := turns > 1
	if isLoadedHere && r.clientHasOwnHost() {
		return session, unloadIfDurable(r.host, session.id.String())
	}
	return session, nil
}

func (r featureRun) readHistory(session string) error {
	markers, err := r.client.history(session)
	if err == nil && markers < 2*r.size.turns {
		return fmt.Errorf("the history of %d turns had %d messages", r.size.turns, markers)
	}
	return err
}

func (r featureRun) callTool(session string) error {
	return expectOneMore(&r.runner.toolRuns, func() error { return r.client.approvedTurn(session, toolPrompt) })
}

func (r featureRun) callChild(session string) error {
	if r.clientHasOwnHost() {
		return errors.ErrUnsupported
	}
	return expectOneMore(&r.runner.children, func() error { return r.client.turn(session, childPrompt) })
}

// expectOneMore runs a turn, and fails unless that adds one to the count of calls.
func expectOneMore(calls *atomic.Int64, runTurn func() error) error {
	before := calls.Load()
	if err := runTurn(); err != nil {
		return err
	}
	if made := calls.Load() - before; made != 1 {
		return fmt.Errorf("the turn carried out %d calls instead of one", made)
	}
	return nil
}

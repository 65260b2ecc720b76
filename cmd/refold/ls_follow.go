package main

import (
	"context"
	"slices"
	"time"

	"github.com/refold/refold/host"
)

const (
	lookInterval = 250 * time.Millisecond
	// lookOverlap is how far each look reaches back before the last, for commits that were slow and clocks that are behind.
	lookOverlap = 5 * time.Second
	// looksPerSearchForStranded spaces out the search for sessions that become stranded, which no commit announces.
	looksPerSearchForStranded = 20
)

// rowState is the part of a row whose change is worth a line.
type rowState struct {
	status              host.Phase
	wait                waitRow
	turns, unknownCalls int
}

// rowStates holds what was last seen of each session.
type rowStates map[host.ID]rowState

// update notes the state of each session, and returns the rows of those that have changed, oldest first.
func (seen rowStates) update(sessions []host.Summary) (changed []lsRow) {
	for i := range slices.Backward(sessions) {
		row := rowOf(&sessions[i])
		state := rowState{row.Status, row.WaitingFor, row.Turns, len(row.UnknownCalls)}
		if seen[row.Session] != state {
			seen[row.Session] = state
			changed = append(changed, row)
		}
	}
	return changed
}

// follow lists the sessions, and then each that changes, until ctx ends.
func (c *lsCmd) follow(ctx context.Context, a *app, st storeHost) error {
	seen, lastLook := rowStates{}, time.Now()
	// What --limit leaves out of the list must not appear later as a change.
	earlier, err := c.look(ctx, st, lastLook, true)
	if err != nil {
		return err
	}
	seen.update(earlier)
	page, err := st.Find(ctx, c.query())
	if err != nil {
		return err
	}
	seen.update(page.Sessions)
	rows := c.rows(a, page)
	slices.Reverse(rows)
	c.printHeading(a.stdout, fixedColumns)

	ticks := time.Tick(lookInterval)
	for looks := 1; ; looks++ {
		if err := c.print(ctx, a, st, a.stdout, fixedColumns, rows); err != nil {
			return err
		}
		if err := a.stdout.Flush(); err != nil {
			return err
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return ctx.Err()
		}
		began := time.Now()
		sessions, err := c.look(ctx, st, lastLook, looks%looksPerSearchForStranded == 0)
		if err != nil {
			return err
		}
		rows, lastLook = seen.update(sessions), began
	}
}

// look returns the matching sessions that may have changed since the last look.
func (c *lsCmd) look(ctx context.Context, st storeHost, lastLook time.Time, withStranded bool) ([]host.Summary, error) {
	recent, stranded := c.query(), c.query()
	recent.Limit, recent.UpdatedAfter = maxRowsPerLook, lastLook.Add(-lookOverlap)
	queries := []host.Query{recent}
	if withStranded && (stranded.Phase == "" || stranded.Phase == host.PhaseStranded) {
		stranded.Limit, stranded.Phase = maxRowsPerLook, host.PhaseStranded
		queries = append(queries, stranded)
	}
	var sessions []host.Summary
	for _, query := range queries {
		page, err := st.Find(ctx, query)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, page.Sessions...)
	}
	return sessions, nil
}

// maxRowsPerLook is beyond any store's changes in a few seconds. With no limit at all, each look would check the whole catalog.
const maxRowsPerLook = 1 << 20

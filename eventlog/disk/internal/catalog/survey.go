package catalog

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// sighting is how a log stood when it had no writer, or one that was resting. Either
// must append a row before the next commit, so it holds until the session's entry changes.
type sighting struct {
	eventlog.Standing
	removals uint32 // the header's count when the folder was last seen
}

// Survey is [eventlog.Surveyor] with no system call for a session that lies still. For any
// other it calls look, which must probe the lease before it looks at the log. It can miss
// a lease that has been taken and not yet written under.
func (c *Catalog) Survey(ctx context.Context, sessions []event.ID, look func(event.ID) (eventlog.Standing, error)) ([]eventlog.Standing, error) {
	notes, removals, err := c.recall(ctx, sessions)
	if err != nil {
		return nil, err
	}
	standings := make([]eventlog.Standing, len(sessions))
	var renewed []int
	// A writer's death appends no row. One log that it still holds shows that it lives.
	liveWriters := map[string]bool{"": true}
	for i, session := range sessions {
		last := notes[i].sighting
		isValid := last != nil && liveWriters[last.Writer]
		switch {
		case isValid && last.removals == removals:
			standings[i] = last.Standing
			continue
		case isValid && !c.isMissing(session):
			standings[i] = last.Standing
		default:
			if standings[i], err = look(session); err != nil {
				return nil, err
			}
			liveWriters[standings[i].Writer] = true
		}
		renewed = append(renewed, i)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, i := range renewed {
		c.index.noteSighting(sessions[i], notes[i].version, &sighting{standings[i], removals})
	}
	return standings, ctx.Err()
}

// surveyNote is what an index had on a session as a survey began.
type surveyNote struct {
	version  uint64
	sighting *sighting
}

func (c *Catalog) recall(ctx context.Context, sessions []event.ID) (notes []surveyNote, removals uint32, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx, &eventlog.Query{}); err != nil {
		return nil, 0, err
	}
	x := &c.index
	notes = make([]surveyNote, len(sessions))
	for i, session := range sessions {
		if slot, known := x.slots[session]; known {
			notes[i] = surveyNote{x.entries[slot].version, x.entries[slot].sighting}
		}
	}
	return notes, x.removals, nil
}

// noteSighting keeps a sighting for as long as the entry has the given version, if any commit would change that.
func (x *index) noteSighting(session event.ID, version uint64, seen *sighting) {
	slot, known := x.slots[session]
	if !known || x.entries[slot].version != version {
		return
	}
	e := &x.entries[slot]
	e.sighting = nil
	if e.lastLocation != 0 && seen.Version != 0 && (seen.Writer == "" || e.resting) {
		e.sighting = seen
	}
}

package catalog

import (
	"context"
	"path/filepath"
	"time"

	"github.com/refold/refold/eventlog"
)

// relistInterval is how often the sessions folder is listed even though the header accounts for its
// changes. That finds a folder which was copied in at the very moment of a writer's change, and so was missed.
const relistInterval = 10 * time.Second

// Each query for work compares this many closed rows with their logs, until all have been compared.
// So a host of a pool starts quickly however large the store, and is done within seconds.
const (
	tailsAtFirstPoll  = 256
	tailsAtLaterPolls = 8192
)

// observation is the file and the sessions folder at one moment.
type observation struct {
	file   contents
	folder folderStamp
}

func (c *Catalog) observe() (observation, error) {
	folder, err := stampFolder(c.sessions.Dir())
	if err != nil {
		return observation{}, &eventlog.StorageError{Op: "list sessions", Err: err}
	}
	// A file that cannot be opened is as good as none, unless the reason will pass.
	file, err := c.file.open()
	if lacksDescriptors(err) {
		return observation{}, &eventlog.StorageError{Op: "read the catalog", Err: err}
	}
	if !file.exists() {
		// A writer that cannot update the file removes it. If a file was made and removed since
		// the last look, only the data directory's stamp shows that, so it serves as the generation.
		above, _ := stampFolder(filepath.Dir(c.file.dir))
		file.Generation = uint64(above.stamp)
	}
	return observation{file, folder}, nil
}

// refresh brings the index up to date. If nothing has changed, that takes a few system calls. c.mu must be held.
//
// Only a log's tail shows that files were overwritten inside its folder. So each process compares
// all tails once: at its first exhaustive query, or a few at a time at its queries for work.
func (c *Catalog) refresh(ctx context.Context, query *eventlog.Query) error {
	x := &c.index
	now, err := c.observe()
	if err == nil && now.folder.stamp != now.file.Folder && now.folder.stamp != x.checks.checkedChange {
		// A writer may be between its change to the folder and its record of that.
		now.file.close()
		c.file.betweenWrites(func() { now, err = c.observe() })
	}
	if err != nil {
		return err
	}
	defer now.file.close()
	if err := x.catchUp(&now.file); err != nil {
		now.file.close()
		now.file = contents{}
		if err := x.catchUp(&now.file); err != nil {
			return err
		}
	}

	change := now.file.uncheckedChange(now.folder.stamp)
	isUnchecked := x.checks.fullCheckDue || (change != 0 && change != x.checks.checkedChange)
	switch {
	case isUnchecked || (query.Exhaustive && !x.checks.hadFullCheck):
		if err := c.checkNames(ctx, now.folder.stamp); err != nil {
			return err
		}
		if err := c.checkTails(ctx, 0, len(x.entries), isUnchecked); err != nil {
			return err
		}
		x.checks.fullCheckDue = false
		x.checks.hadFullCheck = true
		if now.folder.settled || now.folder.stamp == now.file.Folder {
			x.checks.checkedChange = change
		}
	case now.folder.stamp != x.checks.listedFolder && time.Since(x.checks.listedAt) > relistInterval:
		return c.checkNames(ctx, now.folder.stamp)
	case query.DueBy != 0 && !x.checks.hadFullCheck && x.checks.uncomparedSlots > 0:
		// The last slots tend to be the newest sessions, so they go first.
		end := x.checks.uncomparedSlots
		start := max(0, end-tailsAtLaterPolls)
		if !x.checks.hadWorkQuery {
			start = max(0, end-tailsAtFirstPoll)
		}
		if err := c.checkTails(ctx, start, end, false); err != nil {
			return err
		}
		x.checks.uncomparedSlots = start
		x.checks.hadWorkQuery = true
	}
	return nil
}

// checkNames gives the index an entry for each folder, and marks the entries that have none.
func (c *Catalog) checkNames(ctx context.Context, folder stamp) error {
	x := &c.index
	sessions, err := c.sessions.List(ctx)
	if err != nil {
		return err
	}
	hasFolder := make([]bool, len(x.entries)+len(sessions))
	for _, session := range sessions {
		slot := x.slotOf(session)
		hasFolder[slot] = true
		if x.entries[slot].hasNoFolder {
			x.update(slot, markUnknown)
		}
	}
	for slot := range x.entries {
		if !hasFolder[slot] && !x.entries[slot].hasNoFolder {
			x.update(slot, markNoFolder)
		}
	}
	x.checks.listedFolder = folder
	x.checks.listedRemovals = x.removals
	x.checks.listedAt = time.Now()
	return nil
}

// checkTails finds the closed rows whose logs have changed, in a range of slots. If folders
// may have been replaced, it also stops trusting the entries that have no tail to compare.
func (c *Catalog) checkTails(ctx context.Context, start, end int, mayBeReplaced bool) error {
	x := &c.index
	changed := make([]bool, end-start)
	inParallel(end-start, func(i int) {
		e := &x.entries[start+i]
		changed[i] = !e.hasNoFolder && e.kind == closedRow && ctx.Err() == nil && !c.stillEndsAt(e.Session, e.tail)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	for slot := start; slot < end; slot++ {
		switch e := &x.entries[slot]; {
		case e.hasNoFolder:
		case changed[slot-start], e.unreadable && mayBeReplaced:
			x.update(slot, markUnknown)
		case e.kind == openRow && mayBeReplaced:
			x.update(slot, func(e *entry) { e.mayBeStale = true })
		}
	}
	return nil
}

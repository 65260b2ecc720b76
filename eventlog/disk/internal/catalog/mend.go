package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// mendBudget is how long one call of Mend goes on reading logs.
const mendBudget = time.Second

// Mend implements [eventlog.Mender]. If the header says that all is well, it reads nothing else.
func (c *Catalog) Mend(ctx context.Context, describe eventlog.Describer) error {
	if !c.hasWritten.Load() {
		return nil
	}
	var now observation
	var err error
	c.file.betweenWrites(func() { now, err = c.observe() })
	now.file.close()
	if err != nil || now.folder.stamp == missingStamp {
		return err
	}
	if now.file.uncheckedChange(now.folder.stamp) != 0 || now.file.size < now.file.Length || !now.file.RowsAreCurrent {
		if err := c.describeUnknown(ctx, describe); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.file.RowsAreCurrent {
		return c.saveIfNeeded()
	}
	return c.file.edit(c.saveUpdatedRows)
}

// saveUpdatedRows is save, and then says in the header if no outdated row is left. c.mu must be held.
func (c *Catalog) saveUpdatedRows(e *edit) error {
	if err := c.save(e); err != nil {
		return err
	}
	e.RowsAreCurrent = !slices.ContainsFunc(c.index.entries, func(e entry) bool { return e.outdated && e.needsDescribing() })
	return e.writeHeader()
}

// describeUnknown checks the folders, and reads the logs that no row stands for, until the budget is spent.
func (c *Catalog) describeUnknown(ctx context.Context, describe eventlog.Describer) error {
	// Recording the folder's stamp first lets the check count, however recent the last change is.
	if _, err := c.changeFolder(func() error { return nil }, func(*edit) error { return nil }); err != nil {
		return err
	}
	var unknown []candidate
	c.mu.Lock()
	err := c.refresh(ctx, &eventlog.Query{})
	for _, e := range c.index.entries {
		if e.needsDescribing() {
			unknown = append(unknown, candidate{entry: e})
		}
	}
	c.mu.Unlock()

	deadline := time.Now().Add(mendBudget)
	for batch := range slices.Chunk(unknown, 8*batchSize) {
		if err != nil || time.Now().After(deadline) {
			break
		}
		err = (&search{catalog: c, describe: describe}).examineAll(ctx, batch)
	}
	return err
}

func (e *entry) needsDescribing() bool {
	return !e.hasNoFolder && (e.kind == unknownRow || e.outdated) && !e.logWasRead
}

// saveIfIdle writes what this process's queries have learned, unless one of them is using the index.
func (c *Catalog) saveIfIdle() {
	if c.mu.TryLock() {
		defer c.mu.Unlock()
		c.warn(c.saveIfNeeded())
	}
}

// saveIfNeeded writes what this process's queries have learned, if that is anything. c.mu must be held.
func (c *Catalog) saveIfNeeded() error {
	x := &c.index
	hasNews := len(x.unsaved) > 0 || x.checks.checkedChange != 0 || x.damaged
	if x.slots == nil || x.savedVersion == x.lastVersion || !hasNews {
		return nil
	}
	return c.file.edit(c.save)
}

// save makes the file say what the index knows. c.mu must be held.
func (c *Catalog) save(e *edit) error {
	x := &c.index
	// Catching up under the lock drops whatever a writer has overtaken since it was learned.
	if err := x.catchUp(&e.contents); err != nil {
		return err
	}
	var rows []byte
	var saved, remaining []int
	for _, slot := range x.unsaved {
		switch entry := &x.entries[slot]; {
		case !entry.unsaved:
		case entry.hasNoFolder:
			if err := c.erase(e, entry); err != nil {
				return err
			}
		case !entry.logWasRead:
			remaining = append(remaining, slot)
		case !c.isMissing(entry.Session):
			rows = entry.appendTo(rows)
			saved = append(saved, slot)
		}
	}
	if err := c.appendLearned(e, rows, saved); err != nil {
		return err
	}
	x.unsaved = remaining
	x.savedVersion = x.lastVersion

	if err := c.recordCheck(e); err != nil {
		return err
	}
	if x.damaged || e.size > 2*x.liveBytes+compactionSlack {
		return e.compact()
	}
	return nil
}

// appendLearned appends the rows of the entries in the given slots, and reads them back.
func (c *Catalog) appendLearned(e *edit, rows []byte, slots []int) error {
	x := &c.index
	if err := e.append(rows); err != nil {
		return err
	}
	unreadable := slices.DeleteFunc(slices.Clone(slots), func(slot int) bool { return !x.entries[slot].unreadable })
	if err := x.catchUp(&e.contents); err != nil {
		return err
	}
	// A row does not say that its log was tried, since a later attempt or another release may be able to read it.
	for _, slot := range slots {
		x.update(slot, func(e *entry) { e.logWasRead = true })
	}
	for _, slot := range unreadable {
		x.update(slot, func(e *entry) { e.unreadable = true })
	}
	return nil
}

// recordCheck says in the header that every session has a row, if that is now so.
func (c *Catalog) recordCheck(e *edit) error {
	x := &c.index
	folder, err := stampFolder(c.sessions.Dir())
	if err != nil {
		return err
	}
	change := e.uncheckedChange(folder.stamp)
	if change == 0 || change != x.checks.checkedChange || x.checks.fullCheckDue || len(x.unsaved) > 0 {
		return nil
	}
	// The rows must be durable before a header that vouches for them is.
	if err := e.fsys.Sync(e.path); err != nil {
		return err
	}
	e.Folder = folder.stamp
	e.Unchecked = 0
	x.checks.checkedChange = 0
	return e.writeHeader()
}

// erase overwrites every row of a session that has no folder.
func (c *Catalog) erase(e *edit, gone *entry) error {
	gone.unsaved = false
	if !c.isMissing(gone.Session) {
		// The folder is back, and nothing says that it is the same one.
		c.index.checks.fullCheckDue = true
		return nil
	}
	for gone.lastLocation != 0 {
		at := c.index.locations[gone.lastLocation-1]
		if err := e.fsys.WriteAt(e.path, at.offset, erasedRowOfSize(int(at.size))); err != nil {
			return err
		}
		gone.lastLocation = int(at.previous)
	}
	return nil
}

// Withdraw calls unpublish, which moves a session out of the sessions folder. The only error is that of unpublish.
func (c *Catalog) Withdraw(unpublish func() error) error {
	c.hasWritten.Store(true)
	_, err := c.changeFolder(unpublish, func(e *edit) error {
		e.Removals++
		return nil
	})
	return err
}

// Discard frees the catalog's space. Queries then read the logs, until writers have made a new one.
func (c *Catalog) Discard() error { return c.file.discard() }

// Erase makes the withdrawal of a session durable, and then erases the session from the catalog.
func (c *Catalog) Erase(session event.ID) error {
	// If a power cut kept the erasure and undid the move, the session would be hidden.
	if err := c.file.fsys.Sync(c.sessions.Dir()); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.file.editDurably(func(e *edit) error {
		if err := c.index.catchUp(&e.contents); err != nil {
			return err
		}
		if c.isMissing(session) {
			c.index.update(c.index.slotOf(session), markNoFolder)
		}
		// A compaction that was killed has left its copy of the rows.
		if err := e.fsys.RemoveAll(e.asidePath()); err != nil {
			return err
		}
		return c.save(e)
	})
	return c.discardIfFailed(err)
}

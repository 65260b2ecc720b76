package catalog

import (
	"context"
	"path/filepath"
	"time"

	"github.com/refold/refold/eventlog"
)

// relistInterval is how often a sessions folder that writers keep changing is listed all the
// same. The header misses a folder that is copied in at the very moment of a writer's change.
const relistInterval = 10 * time.Second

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
	// A file that cannot be opened is as good as none.
	file, _ := c.file.open()
	if !file.exists() {
		// A writer that cannot update the file removes it. If one has come and gone since
		// the last look, only the folder above shows that, and it counts as a new file.
		above, _ := stampFolder(filepath.Dir(c.file.dir))
		file.Generation = uint64(above.stamp)
	}
	return observation{file, folder}, nil
}

// refresh brings the index up to date. If nothing has changed, that takes a few system calls. With
// wantFullCheck, it also makes sure that this process has compared each row with its log's tail once,
// which is the only way to see that files were overwritten inside a session's folder. c.mu must be held.
func (c *Catalog) refresh(ctx context.Context, wantFullCheck bool) error {
	x := &c.index
	now, err := c.observe()
	if err == nil && now.folder.stamp != now.file.Folder && now.folder.stamp != x.checks.change {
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
	isUnchecked := x.checks.due || change != 0 && change != x.checks.change
	switch {
	case isUnchecked || wantFullCheck && !x.checks.everFull:
		if err := c.checkNames(ctx, now.folder.stamp); err != nil {
			return err
		}
		if err := c.checkTails(ctx, isUnchecked); err != nil {
			return err
		}
		x.checks.due, x.checks.everFull = false, true
		if now.folder.settled || now.folder.stamp == now.file.Folder {
			x.checks.change = change
		}
	case now.folder.stamp != x.checks.folder && time.Since(x.checks.listedAt) > relistInterval:
		return c.checkNames(ctx, now.folder.stamp)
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
		if x.entries[slot].gone {
			x.update(slot, markUnknown)
		}
	}
	for slot := range x.entries {
		if !hasFolder[slot] && !x.entries[slot].gone {
			x.update(slot, markGone)
		}
	}
	x.checks.folder, x.checks.listedAt = folder, time.Now()
	return nil
}

// checkTails finds the closed rows whose logs have changed. If folders may
// have been replaced, it also stops trusting the entries that have no tail to compare.
func (c *Catalog) checkTails(ctx context.Context, mayBeReplaced bool) error {
	x := &c.index
	changed := make([]bool, len(x.entries))
	inParallel(len(x.entries), func(slot int) {
		e := &x.entries[slot]
		changed[slot] = !e.gone && e.kind == closedRow && ctx.Err() == nil && !c.stillEndsAt(e.Session, e.tail)
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	for slot := range x.entries {
		switch e := &x.entries[slot]; {
		case e.gone:
		case changed[slot], e.unreadable && mayBeReplaced:
			x.update(slot, markUnknown)
		case e.kind == openRow && mayBeReplaced:
			x.update(slot, func(e *entry) { e.suspect = true })
		}
	}
	return nil
}

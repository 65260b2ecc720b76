package disk

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// A session enters and leaves sessions/ by one rename, so it is there whole or
// not at all. It is built and taken apart in staging/.

// Create implements [eventlog.Store].
func (s *Store) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	final := s.folder(session)
	if _, err := os.Lstat(final.path); err == nil {
		return nil, &eventlog.ExistsError{Session: session}
	}
	aside := final
	aside.path = filepath.Join(s.staging, rand.Text())
	if err := s.makeFolder(aside); err != nil {
		return nil, storage("create a session", err)
	}
	lease, err := aside.lease(ctx)
	if err != nil {
		return nil, errors.Join(err, s.opts.FS.RemoveAll(aside.path))
	}
	l := &log{reader: reader{folder: aside, end: end{segments: []uint64{1}}}, store: s, lease: lease}
	if err = l.fill(commits); err == nil {
		err = s.publish(aside, final)
	}
	if err != nil {
		return nil, errors.Join(err, s.opts.FS.RemoveAll(aside.path), lease.release())
	}
	l.folder = final
	return l, nil
}

func (s *Store) makeFolder(f folder) error {
	if err := s.prepare(); err != nil {
		return err
	}
	if err := s.opts.FS.Mkdir(f.path); err != nil {
		return err
	}
	return s.opts.FS.Mkdir(f.walPath())
}

// fill writes a new log's commits and its seal, and syncs them once.
func (l *log) fill(commits eventlog.Commits) (err error) {
	defer func() { err = errors.Join(err, l.Rest()) }()
	for commit, err := range commits {
		if l.end.last.index == 0 {
			l.end.head = commit.First - 1
		}
		if err == nil {
			err = eventlog.CheckPosition(l.end.head, commit)
		}
		if err != nil {
			return err
		}
		if err := l.write(commit, false); err != nil {
			return storage("write a new session", err)
		}
	}
	if l.end.last.index == 0 {
		return &eventlog.PositionError{}
	}
	return storage("write a new session", l.write(l.seal(createdSeal), false))
}

func (s *Store) publish(aside, final folder) error {
	for _, dir := range []string{aside.walPath(), aside.path} {
		if err := s.opts.FS.Sync(dir); err != nil {
			return storage("sync a new session", err)
		}
	}
	err := s.opts.FS.Rename(aside.path, final.path)
	if errors.Is(err, fs.ErrExist) {
		return &eventlog.ExistsError{Session: final.session}
	}
	if err == nil {
		err = s.opts.FS.Sync(s.sessions)
	}
	return storage("publish a new session", err)
}

// Delete implements [eventlog.Store].
func (s *Store) Delete(ctx context.Context, session event.ID) (err error) {
	f := s.folder(session)
	lease, err := f.lease(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lease.release()) }()
	aside := filepath.Join(s.staging, rand.Text())
	if err = s.prepare(); err == nil {
		err = s.opts.FS.Rename(f.path, aside)
	}
	if err == nil {
		err = s.opts.FS.Sync(s.sessions)
	}
	if err == nil {
		err = s.opts.FS.RemoveAll(aside)
	}
	return storage("delete a session", err)
}

// prepare makes the store's own folders durable, once in a process.
func (s *Store) prepare() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.prepared {
		return nil
	}
	for _, dir := range []string{s.root, s.staging, s.sessions} {
		if err := s.ensureDir(dir); err != nil {
			return err
		}
	}
	s.sweep()
	s.prepared = true
	return nil
}

// ensureDir syncs the parent even if dir exists, since whoever made it may have died before doing so.
func (s *Store) ensureDir(dir string) error {
	parent := filepath.Dir(dir)
	err := s.opts.FS.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = s.ensureDir(parent); err == nil {
			err = s.opts.FS.Mkdir(dir)
		}
	}
	existed := errors.Is(err, fs.ErrExist)
	if err != nil && !existed {
		return err
	}
	// A parent that we may not read is not one that a Refold made dir in.
	if err := s.opts.FS.Sync(parent); err != nil && (!existed || !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	return nil
}

// sweep removes what crashed processes left in staging/. A young folder may be
// one whose maker has yet to lock it. What cannot be removed waits for next time.
func (s *Store) sweep() {
	entries, _ := os.ReadDir(s.staging)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || time.Since(info.ModTime()) < time.Hour {
			continue
		}
		lock := lockOn(filepath.Join(s.staging, entry.Name()))
		if free, _ := lock.TryLock(); free {
			_ = s.opts.FS.RemoveAll(lock.Path())
			_ = lock.Unlock()
		}
	}
}

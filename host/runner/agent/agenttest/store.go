package agenttest

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// mortalStore is a data directory as one process uses it. Nothing is written once the process is dead.
type mortalStore struct {
	*disk.Store
	process *process
}

func (s mortalStore) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
	var log eventlog.Log
	err := s.process.commit(func() error {
		created, err := s.Store.Create(ctx, session, commits)
		if err == nil {
			log = s.track(created)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return log, nil
}

func (s mortalStore) Open(ctx context.Context, session event.ID) (eventlog.Log, error) {
	var log eventlog.Log
	err := s.process.write(func() error {
		opened, err := s.Store.Open(ctx, session)
		if err == nil {
			log = s.track(opened)
		}
		return err
	})
	return log, err
}

func (s mortalStore) Delete(ctx context.Context, session event.ID) error {
	return s.process.write(func() error { return s.Store.Delete(ctx, session) })
}

func (s mortalStore) MendCatalog(ctx context.Context, describe eventlog.Describer) error {
	return s.process.write(func() error { return s.Store.MendCatalog(ctx, describe) })
}

// track returns a log whose lease a kill frees.
func (s mortalStore) track(log eventlog.Log) *mortalLog {
	tracked := &mortalLog{Log: log, process: s.process}
	s.process.mu.Lock()
	defer s.process.mu.Unlock()
	s.process.logs[tracked] = struct{}{}
	return tracked
}

type mortalLog struct {
	eventlog.Log
	process *process
}

func (l *mortalLog) Append(ctx context.Context, commit eventlog.Commit) error {
	return l.process.commit(func() error { return l.Log.Append(ctx, commit) })
}

func (l *mortalLog) Prune(ctx context.Context, floor event.Seq) error {
	return l.process.write(func() error { return l.Log.Prune(ctx, floor) })
}

func (l *mortalLog) PutCache(ctx context.Context, kind eventlog.CacheKind, cache eventlog.Cache) error {
	return l.process.write(func() error { return l.Log.PutCache(ctx, kind, cache) })
}

func (l *mortalLog) Close() error {
	return l.process.write(func() error {
		l.process.mu.Lock()
		delete(l.process.logs, l)
		l.process.mu.Unlock()
		return l.Log.Close()
	})
}

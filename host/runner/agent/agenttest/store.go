package agenttest

import (
	"context"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
)

// crashableStore is a data directory as one process uses it. Nothing is written once the process is dead.
type crashableStore struct {
	*disk.Store
	process *process
}

func (s crashableStore) Create(ctx context.Context, session event.ID, commits eventlog.Commits) (eventlog.Log, error) {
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

func (s crashableStore) Open(ctx context.Context, session event.ID) (eventlog.Log, error) {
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

func (s crashableStore) Delete(ctx context.Context, session event.ID) error {
	return s.process.write(func() error { return s.Store.Delete(ctx, session) })
}

func (s crashableStore) Abilities() eventlog.Abilities {
	abilities := s.Store.Abilities()
	abilities.Mender, abilities.Relay, abilities.Fencer, abilities.Prober = s, s, s, s
	return abilities
}

// Ask does not hold up a kill, since an answer may take long. A dead process answers nothing, because its logs are closed.
func (s crashableStore) Ask(ctx context.Context, session event.ID, request []byte) ([]byte, error) {
	if s.process.dead() {
		return nil, ErrCrashed
	}
	return s.Store.Ask(ctx, session, request)
}

func (s crashableStore) Fence(ctx context.Context, session event.ID) error {
	return s.process.write(func() error { return s.Store.Fence(ctx, session) })
}

func (s crashableStore) Purge(ctx context.Context, session event.ID) error {
	return s.process.write(func() error { return s.Store.Purge(ctx, session) })
}

func (s crashableStore) Probe(ctx context.Context) error {
	return s.process.write(func() error { return s.Store.Probe(ctx) })
}

func (s crashableStore) MendCatalog(ctx context.Context, describe eventlog.Describer) error {
	return s.process.write(func() error { return s.Store.MendCatalog(ctx, describe) })
}

// track returns a log whose lease a kill frees.
func (s crashableStore) track(log eventlog.Log) *crashableLog {
	tracked := &crashableLog{Log: log, process: s.process}
	s.process.mu.Lock()
	defer s.process.mu.Unlock()
	s.process.logs[tracked] = struct{}{}
	return tracked
}

type crashableLog struct {
	eventlog.Log
	process *process
}

func (l *crashableLog) Append(ctx context.Context, commit eventlog.Commit) error {
	return l.process.commit(func() error { return l.Log.Append(ctx, commit) })
}

func (l *crashableLog) Prune(ctx context.Context, floor event.Seq) error {
	return l.process.write(func() error { return l.Log.Prune(ctx, floor) })
}

func (l *crashableLog) PutCache(ctx context.Context, kind eventlog.CacheKind, cache eventlog.Cache) error {
	return l.process.write(func() error { return l.Log.PutCache(ctx, kind, cache) })
}

func (l *crashableLog) Close() error {
	return l.process.write(func() error {
		l.process.mu.Lock()
		delete(l.process.logs, l)
		l.process.mu.Unlock()
		return l.Log.Close()
	})
}

package sim

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing/synctest"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/host"
)

// A host works on many sessions at once: parents, children, adoptions and snapshots. So each
// call to its store waits until every goroutine is blocked, and the schedule then makes one
// of the waiting calls itself. The seed thus decides their order, and the model sees each commit.

// storeCall is a call to a store that waits for its turn.
type storeCall struct {
	process *process
	session host.ID
	kind    storeCallKind
	perform func() error

	err  error
	done chan struct{}
}

type storeCallKind uint8

const (
	createCall storeCallKind = iota
	openCall
	readCall
	deleteCall
	appendCall
	pruneCall
	cacheCall
	restCall
	closeCall
	askCall
	answerCall
	fenceCall
	purgeCall
	probeCall
)

// callStore waits until the schedule has called perform, and returns its error.
func (p *process) callStore(kind storeCallKind, session host.ID, perform func() error) error {
	call := &storeCall{process: p, session: session, kind: kind, perform: perform, err: errDead, done: make(chan struct{})}
	rec := p.world.recorder
	rec.record(func() { rec.storeCalls = append(rec.storeCalls, call) })
	<-call.done
	return call.err
}

var errDead = fmt.Errorf("%w: the process is dead", errInjected)

// runHosts makes the hosts' calls to their stores, one at a time, until nothing moves.
func (w *world) runHosts() {
	if w.runStoreCalls(maxStoreCalls) {
		w.violated("the hosts call their stores without end")
	}
}

// maxStoreCalls is far more than any step can need.
const maxStoreCalls = 20_000

// runSomeStoreCalls leaves the hosts in the middle of what they are doing.
func (w *world) runSomeStoreCalls() { w.runStoreCalls(w.rng.IntN(pick(w, 1, 4, 12))) }

// runStoreCalls makes at most limit calls, and reports whether more are waiting.
func (w *world) runStoreCalls(limit int) bool {
	for made := 0; ; made++ {
		synctest.Wait()
		w.checkObservations()
		if len(w.storeCalls) == 0 || made == limit {
			return len(w.storeCalls) > 0
		}
		w.takeStoreCall().finish()
	}
}

// takeStoreCall chooses a waiting call. The choice does not depend on the order in which they came.
func (w *world) takeStoreCall() *storeCall {
	i := 0
	if len(w.storeCalls) > 1 {
		slices.SortStableFunc(w.storeCalls, func(a, b *storeCall) int {
			return cmp.Or(a.process.slot-b.process.slot, w.position(a.session)-w.position(b.session), int(a.kind)-int(b.kind),
				bytes.Compare(a.session[:], b.session[:])) // Children that are yet to be made have no position.
		})
		i = w.rng.IntN(len(w.storeCalls))
		w.stats[Interleavings]++
	}
	call := w.storeCalls[i]
	w.storeCalls = slices.Delete(w.storeCalls, i, i+1)
	return call
}

// finish makes the call. A dead process can only close its logs, which stands for the kernel freeing its locks.
func (c *storeCall) finish() {
	defer close(c.done)
	if !c.process.dead() || c.kind == closeCall {
		c.err = c.perform()
		synctest.Wait() // A journal may still be at work.
	}
}

// scheduledStore is a process's store, with each call left to the schedule.
type scheduledStore struct {
	eventlog.Store
	process *process
}

// Abilities puts a relay in memory in the place of the store's own, and leaves to the schedule those that write.
func (st scheduledStore) Abilities() eventlog.Abilities {
	abilities := st.Store.Abilities()
	if st.Durable() {
		abilities.Relay = scheduledRelay{st.process}
	}
	if abilities.Fencer != nil {
		abilities.Fencer = scheduledFencer{abilities.Fencer, st.process}
	}
	if abilities.Prober != nil {
		abilities.Prober = st
	}
	return abilities
}

func (st scheduledStore) Probe(ctx context.Context) error {
	return st.process.callStore(probeCall, host.ID{}, func() error { return st.Store.Abilities().Prober.Probe(ctx) })
}

type scheduledFencer struct {
	eventlog.Fencer
	process *process
}

func (f scheduledFencer) Fence(ctx context.Context, id host.ID) error {
	return f.process.callStore(fenceCall, id, func() error {
		err := f.Fencer.Fence(ctx, id)
		if s := f.process.world.session(id); s != nil {
			s.noteRemoval(err)
		}
		return err
	})
}

func (f scheduledFencer) Purge(ctx context.Context, id host.ID) error {
	return f.process.callStore(purgeCall, id, func() error { return f.Fencer.Purge(ctx, id) })
}

// noteRemoval takes the result of a call that may have taken the session out of the store.
func (s *session) noteRemoval(err error) {
	s.mayBeGone, s.changed = true, true
	s.deleted = s.deleted || err == nil
}

func (st scheduledStore) Create(ctx context.Context, id host.ID, commits eventlog.Commits) (log eventlog.Log, err error) {
	var all []eventlog.Commit
	for commit, err := range commits {
		if err != nil {
			return nil, err
		}
		commit.Payload = bytes.Clone(commit.Payload)
		all = append(all, commit)
	}
	p, w := st.process, st.process.world
	err = p.callStore(createCall, id, func() error {
		if _, err := st.Leased(context.WithoutCancel(ctx), id); err == nil { // Another request has won the race.
			_, err = st.Store.Create(ctx, id, commitsOf(all...))
			if err == nil {
				w.violated("%s is overwritten", w.session(id))
			}
			return err
		}
		s := w.beforeCreate(p, id, all)
		created, err := st.Store.Create(ctx, id, commitsOf(all...))
		if errors.Is(err, context.Canceled) || w.injected("create "+s.String(), err) {
			return err
		}
		s.promised = s.head()
		log = p.lease(s, created)
		s.loadedFor, s.isLoaded = nil, true
		if s.parent != nil {
			w.armAfterChildStage(p)
		}
		return nil
	})
	return log, err
}

func commitsOf(commits ...eventlog.Commit) eventlog.Commits {
	return func(yield func(eventlog.Commit, error) bool) {
		for _, commit := range commits {
			if !yield(commit, nil) {
				return
			}
		}
	}
}

func (st scheduledStore) Open(ctx context.Context, id host.ID) (log eventlog.Log, err error) {
	p, w := st.process, st.process.world
	err = p.callStore(openCall, id, func() error {
		opened, err := st.Store.Open(ctx, id)
		if is[*host.NotFoundError](err) || is[*host.InUseError](err) || errors.Is(err, context.Canceled) || w.injected("open a log", err) {
			return err
		}
		s := w.session(id)
		log = p.lease(s, opened)
		w.reconcileHistory(context.WithoutCancel(ctx), s, opened, s.promised+1)
		s.noteCause(requestOf(ctx))
		return nil
	})
	return log, err
}

// Read waits for its turn because a reader syncs what it shows.
func (st scheduledStore) Read(ctx context.Context, id host.ID) (log eventlog.Reader, err error) {
	w := st.process.world
	err = st.process.callStore(readCall, id, func() (err error) {
		log, err = st.Store.Read(ctx, id)
		if err == nil && !w.checksOff {
			w.afterRead(context.WithoutCancel(ctx), w.session(id), log.Head())
		}
		return err
	})
	return log, err
}

func (st scheduledStore) Delete(ctx context.Context, id host.ID) error {
	return st.process.callStore(deleteCall, id, func() error {
		s := st.process.world.session(id)
		err := st.Store.Delete(ctx, id)
		if !is[*host.InUseError](err) {
			s.noteRemoval(err)
		}
		return err
	})
}

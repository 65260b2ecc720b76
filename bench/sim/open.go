package sim

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// someFacts states nothing, or facts that may or may not agree with a session's pins.
func (w *world) someFacts() host.PluginOptions {
	switch w.rng.IntN(8) {
	case 0:
		return host.RlmSessionConfig{Dialect: new(pick(w, fold.Lashlang, fold.TypeScript))}.Options()
	case 1, 2:
		return host.PluginOptions{"sim": {pick(w, "x", "y", "z"): pick[event.JSON](w, "1", "2")}}
	}
	return nil
}

// request is [world.await] for a call that may load a session, which is then no adoption.
func (w *world) request(s *session, call func()) {
	s.soughtByClient = true
	w.await(call)
	s.soughtByClient = false
}

// checkAdoption requires that a root session which no client has asked for is loaded only by a host of its pool.
func (w *world) checkAdoption(p *process, s *session) {
	if s.soughtByClient || s.parent != nil {
		return
	}
	if p.pool == "" || !s.model.pools[p.pool] {
		w.violated("%s is loaded unasked by %s, which is not of its pool", s, p)
	}
	w.stats[Adoptions]++
	w.note("%s: %s adopts it", s, p)
}

// resume opens a session, loaded or not, in any host.
func (w *world) resume(ctx context.Context, s *session) {
	p := w.anyProcess()
	if s.holder != nil && !w.oneIn(4) {
		p = s.holder
	}
	w.open(ctx, p, s)
}

// opening is one way for a client to get a session.
type opening struct {
	name string
	call func() (*host.Session, error)
}

// open resumes a session, or sends its start or fork, for the first time or again.
func (w *world) open(ctx context.Context, p *process, s *session) {
	wasLoaded, elsewhere, leases := s.holder != nil, s.holder != nil && s.holder != p, s.leases
	if !s.wasOpened && !w.finishing && w.oneIn(4) { // Creating a session has many steps and is rare, so chance alone would seldom break its last ones.
		w.arm(p, 5+w.rng.IntN(15))
	}
	how := w.chooseOpening(ctx, p, s)
	var handle *host.Session
	var err error
	w.request(s, func() { handle, err = how.call() })
	w.note("%s: %s in %s: %s", s, how.name, p, outcome(err))
	w.stats.addIf(CutsInRecovery, s.wasOpened && !wasLoaded && p.causeOfDeath() == powerCut)
	resumed := how.name == "resume"
	switch {
	case err == nil:
		w.opened(s, p, handle, s.leases > leases)
	case is[*host.InUseError](err) && elsewhere:
		w.stats[LeaseConflicts]++
	case errors.Is(err, host.ErrClosed) && p.closing != nil:
	case resumed && is[*host.NotFoundError](err) && !s.exists():
	case resumed && (is[*host.RlmSessionConfigConflict](err) || is[*fold.FactConflict](err)):
	case !s.wasOpened && (is[*fold.CeilingError](err) || is[*host.TurnNotFoundError](err) || is[*host.OverloadedError](err)):
		s.mayBeGone = true
	default:
		w.injected(how.name+" "+s.String(), err)
	}
}

func (w *world) chooseOpening(ctx context.Context, p *process, s *session) opening {
	options := s.createOptions
	if w.oneIn(2) { // A session with no follower can be unloaded.
		options.Follower = w.recorder
	}
	// Some clients look for their session before they start it, and some start it again.
	resumes := s.parent != nil || s.wasOpened != w.oneIn(4)
	switch {
	case w.ephemeral && s.parent != nil:
		return opening{"look up", func() (*host.Session, error) { return p.host.Session(ctx, s.id) }}
	case resumes && !w.ephemeral:
		options.Command, options.Plugins = w.newID(), nil
		if !w.finishing {
			options.Plugins = w.someFacts()
		}
		return opening{"resume", func() (*host.Session, error) { return p.host.Resume(ctx, s.id, options) }}
	case s.source == nil:
		return opening{"start", func() (*host.Session, error) {
			return p.host.Start(ctx, host.StartOptions{OpenOptions: options, Mode: s.mode})
		}}
	}
	if !s.wasOpened {
		s.inheritedCommands = slices.DeleteFunc(slices.Clone(s.source.commands), func(c *command) bool { return c.first == nil })
	}
	return opening{"fork", func() (*host.Session, error) {
		return p.host.Fork(ctx, s.source.id, host.ForkOptions{OpenOptions: options, Turn: s.lastTurn})
	}}
}

// opened records a successful open. If that loaded the session, the client sends every answered command again.
func (w *world) opened(s *session, p *process, handle *host.Session, newlyLoaded bool) {
	if !s.wasOpened && s.source != nil {
		w.stats[Forks]++
		s.commands = slices.DeleteFunc(s.inheritedCommands, func(c *command) bool { return s.model.settled[c.id].seq == 0 })
	}
	s.wasOpened = true
	if s.holder != p { // A fault has closed it since.
		return
	}
	s.handle = handle
	if !newlyLoaded {
		return
	}
	w.inOneCommit(s, func() {
		for _, c := range s.commands {
			if c.first != nil {
				w.send(s, c)
			}
		}
	})
}

// closeSession cancels a session's turn, and unloads it.
func (w *world) closeSession(ctx context.Context, s *session) {
	p := s.holder
	if p == nil {
		return
	}
	var err error
	s.closingByClient = true
	w.await(func() { err = p.host.CloseSession(ctx, s.id) })
	s.closingByClient = false
	w.note("%s: close: %s", s, outcome(err))
	w.injected("close "+s.String(), err)
}

// release begins to drain one session. That ends when its runners have returned, or a timer fires.
func (w *world) release(ctx context.Context, s *session) {
	handle := s.handle
	if handle == nil || s.draining {
		return
	}
	w.note("%s: a release begins", s)
	go func() { _ = handle.Release(ctx) }() // An append that fails is judged where it is made.
	w.runHosts()
	s.draining = s.holder != nil && s.handle == handle
	w.stats[Drains]++
}

func (w *world) fork(ctx context.Context, source *session) {
	if !source.wasOpened || source.parent != nil || len(w.sessions)-len(w.children) >= maxRoots {
		return
	}
	s := w.addRoot(host.OpenOptions{Command: w.newID()})
	s.source = source
	if w.oneIn(3) {
		s.lastTurn = w.someTurn(source)
	}
	w.resume(ctx, s)
}

// runWithLease runs an operation that needs the session's lease, and reports whether it succeeded. It may need those of others too.
func (w *world) runWithLease(s *session, others []*session, what string, do func(*host.Host) error) bool {
	p, held := w.anyProcess(), s.holder != nil
	otherIsHeld := slices.ContainsFunc(others, func(other *session) bool { return other.holder != nil && other.holder != p })
	var err error
	w.request(s, func() { err = do(p.host) })
	w.note("%s: %s in %s: %s", s, what, p, outcome(err))
	switch {
	case err == nil && held:
		w.violated("%s %s succeeded with its lease held", what, s)
	case is[*host.InUseError](err) && (held || otherIsHeld), errors.Is(err, host.ErrClosed) && p.closing != nil:
		return false
	}
	return !w.injected(what+" "+s.String(), err)
}

// unload usually gets a session's lease freed, in one way or the other.
func (w *world) unload(ctx context.Context, s *session) {
	switch w.rng.IntN(5) {
	case 0:
	case 1, 2:
		w.closeSession(ctx, s)
	default:
		w.release(ctx, s)
		w.expireDrains()
	}
}

func (w *world) prune(ctx context.Context, s *session) {
	if !s.wasOpened {
		return
	}
	w.unload(ctx, s)
	turns, options := 0, host.PruneOptions{KeepTurns: w.rng.IntN(3)}
	pruned := w.runWithLease(s, nil, "prune", func(h *host.Host) (err error) {
		var report host.PruneReport
		report, err = h.Prune(ctx, s.id, options)
		turns = report.Turns
		return err
	})
	w.stats.addIf(Prunes, pruned && turns > 0)
}

// remove deletes a root session, which must take its descendants with it.
func (w *world) remove(ctx context.Context, root *session) {
	needed := slices.ContainsFunc(w.sessions, func(fork *session) bool { return fork.source == root && !fork.wasOpened && !fork.mayBeGone })
	if !root.wasOpened || root.parent != nil || needed || !w.oneIn(3) {
		return
	}
	w.unload(ctx, root)
	family := w.family(root)
	for _, s := range family {
		s.closingByClient = true
	}
	deleted := w.runWithLease(root, family, "delete", func(h *host.Host) error { return h.Delete(ctx, root.id) })
	w.stats.addIf(Deletes, deleted)
	for _, s := range family {
		s.closingByClient = false
		if deleted && s.exists() {
			w.violated("%s is left by the delete of %s", s, root)
		}
	}
}

// readThenCrash is for a session whose last commit failed. If a reader shows that commit, a crash must not take it back.
func (w *world) readThenCrash(ctx context.Context, s *session) {
	w.read(ctx, s)
	w.crashNow(ctx, s)
}

// read pages through a session with no lease. What it is shown must last.
func (w *world) read(ctx context.Context, s *session) {
	if !s.wasOpened {
		return
	}
	p := w.anyProcess()
	var view *host.View
	var err error
	w.await(func() { view, err = p.host.Read(ctx, s.id) })
	w.note("%s: read in %s: %s", s, p, outcome(err))
	// A reader cannot tell that the writer's fsync failed, so what it shows after one is no promise.
	if w.injected("read "+s.String(), err) || w.medium.hasLostBytes(filepath.Join(w.folder(s), "wal")) {
		return
	}
	if view.Seq < s.promised {
		w.violated("%s reads up to position %d, though %d was promised", s, view.Seq, s.promised)
	}
	if view.Seq > s.promised {
		w.audit(ctx, s)
		s.promised = view.Seq
	}
	earliest, err := view.Earliest(ctx)
	w.must("find the earliest cursor of "+s.String(), err)
	for e, err := range view.After(ctx, earliest) {
		w.must("page through "+s.String(), err)
		w.checkShownEvent(e)
	}
}

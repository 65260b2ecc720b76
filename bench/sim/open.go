package sim

import (
	"context"
	"errors"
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

// resume opens a session, loaded or not, in any host. That is usually one which can have it.
func (w *world) resume(ctx context.Context, s *session) {
	p := w.runnerFor(s)
	if w.oneIn(5) {
		p = w.anyProcess()
	}
	w.open(ctx, p, s)
}

// opening is one way for a client to get a session.
type opening struct {
	name string
	call func(context.Context) (*host.Session, error)
}

// open resumes a session, or sends its start or fork, for the first time or again.
func (w *world) open(ctx context.Context, p *process, s *session) {
	wasLoaded, elsewhere, leases := s.holder != nil, s.holder != nil && s.holder != p, s.leases
	wasForeign := s.isForeignTo(p)
	if !s.wasOpened && !w.finishing && w.oneIn(4) { // Creating a session has many steps and is rare, so chance alone would seldom break its last ones.
		w.arm(p, 5+w.rng.IntN(15))
	}
	how := w.chooseOpening(p, s)
	var handle *host.Session
	r := &request{name: how.name, process: p, session: s, intent: opens, call: func(ctx context.Context) (err error) {
		handle, err = how.call(ctx)
		return err
	}}
	w.begin(ctx, r)
	if !w.finishing && w.oneIn(20) {
		w.runSomeStoreCalls()
		r.abandon()
	}
	err := w.awaitReturn(r)
	w.stats.addIf(CutsInRecovery, s.wasOpened && !wasLoaded && p.causeOfDeath() == powerCut)
	resumed := how.name == "resume"
	switch {
	case err == nil && wasForeign && s.isForeignTo(p):
		w.violated("%s is opened in %s, which may not run it", s, p)
	case err == nil:
		w.opened(s, p, handle, s.leases > leases)
	case is[*host.InUseError](err) && (elsewhere || s.leases > leases):
		w.stats[LeaseConflicts]++
	case is[*host.PoolError](err) && s.hasNamedWorkBesides(p.pool):
	case errors.Is(err, host.ErrNoRunner) && !p.hasRunner:
	case resumed && isPinConflict(err):
	case !s.wasOpened && refusesNewSession(err):
		s.mayBeGone = s.promised == 0 && !w.isSought(s)
	default:
		w.requireExcuse(r, err)
	}
}

func isPinConflict(err error) bool {
	return is[*host.RlmSessionConfigConflict](err) || is[*fold.FactConflict](err)
}

// refusesNewSession reports whether err is one for which a host may decline a start or a fork.
func refusesNewSession(err error) bool {
	return is[*fold.CeilingError](err) || is[*host.TurnNotFoundError](err) || is[*host.OverloadedError](err) || isPinConflict(err)
}

func (w *world) chooseOpening(p *process, s *session) opening {
	options := s.createOptions
	if w.oneIn(2) { // A session with no follower can be unloaded.
		options.Follower = w.recorder
	}
	// Some clients look for their session before they start it, and some start it again.
	resumes := s.parent != nil || s.wasOpened != w.oneIn(4)
	switch {
	case w.ephemeral && s.parent != nil:
		return opening{"look up", func(ctx context.Context) (*host.Session, error) { return p.host.Session(ctx, s.id) }}
	case resumes && !w.ephemeral:
		options.Command, options.Plugins = w.newID(), nil
		if !w.finishing {
			options.Plugins = w.someFacts()
		}
		return opening{"resume", func(ctx context.Context) (*host.Session, error) { return p.host.Resume(ctx, s.id, options) }}
	case s.source == nil:
		return opening{"start", func(ctx context.Context) (*host.Session, error) {
			return p.host.Start(ctx, host.StartOptions{OpenOptions: options, Mode: s.mode, Labels: s.labels()})
		}}
	}
	if !s.wasOpened {
		s.effectsAtFork = w.unknownEffects(s.source)
		s.inheritedCommands = slices.DeleteFunc(slices.Clone(s.source.commands), func(c *command) bool { return c.first == nil })
	}
	return opening{"fork", func(ctx context.Context) (*host.Session, error) {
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
	if s.holder != nil {
		_ = w.await(ctx, w.closing(s.holder, s)) // The request judges its own error.
	}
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
	if !source.wasOpened || source.erasureBegun() || source.parent != nil || len(w.sessions)-len(w.children) >= maxRoots {
		return
	}
	s := w.addRoot(host.OpenOptions{Command: w.newID()})
	s.source = source
	if w.oneIn(3) {
		s.lastTurn = w.someTurn(source)
	}
	w.resume(ctx, s)
	if len(s.inheritedEffects) > 0 {
		w.settle(ctx)
		w.pressOn(ctx, s)
	}
}

// runWithLease runs an operation that needs the session's lease, and reports whether it succeeded. It may need those of others too.
func (w *world) runWithLease(ctx context.Context, s *session, others []*session, what string, do func(context.Context, *host.Host) error) bool {
	p, held := w.anyProcess(), s.holder != nil
	otherIsHeld := slices.ContainsFunc(others, func(other *session) bool { return other.holder != nil && other.holder != p })
	r := &request{name: what, process: p, session: s, intent: maintains, call: func(ctx context.Context) error { return do(ctx, p.host) }}
	err := w.await(ctx, r)
	switch {
	case err == nil && held:
		w.violated("%s %s succeeded with its lease held", what, s)
	case !is[*host.InUseError](err) || !held && !otherIsHeld:
		w.requireExcuse(r, err)
	}
	return err == nil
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
	s.pruned = true
	var report host.PruneReport
	options := host.PruneOptions{KeepTurns: w.rng.IntN(3)}
	pruned := w.runWithLease(ctx, s, nil, "prune", func(ctx context.Context, h *host.Host) (err error) {
		report, err = h.Prune(ctx, s.id, options)
		return err
	})
	w.stats.addIf(Prunes, pruned && report.Turns > 0)
}

// remove deletes a root session, which must take its descendants with it.
func (w *world) remove(ctx context.Context, root *session) {
	if !w.mayRemove(root) {
		return
	}
	w.unload(ctx, root)
	family := w.family(root)
	for _, s := range family {
		s.closeRequested = true
	}
	deleted := w.runWithLease(ctx, root, family, "delete", func(ctx context.Context, h *host.Host) error { return h.Delete(ctx, root.id) })
	w.stats.addIf(Deletes, deleted)
	for _, s := range family {
		if deleted && s.exists() {
			w.violated("%s is left by the delete of %s", s, root)
		}
	}
	root.erasing = root.erasing || root.mayBeGone // A delete that has failed may yet take the whole family.
}

// mayRemove now and then allows the removal of a root session, unless a client has yet to hear of its start or of a fork of it.
func (w *world) mayRemove(root *session) bool {
	forking := slices.ContainsFunc(w.sessions, func(fork *session) bool { return fork.source == root && !fork.wasOpened && !fork.mayBeGone })
	creating := slices.ContainsFunc(w.requests, func(r *request) bool { return r.session == root && r.intent == opens })
	return root.wasOpened && root.parent == nil && !forking && !creating && (w.oneIn(3) || len(w.family(root)) > 1)
}

func (w *world) hasFork(s *session) bool {
	return slices.ContainsFunc(w.sessions, func(fork *session) bool { return fork.source == s })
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
	promised := s.promised
	r := &request{name: "read", process: p, session: s, intent: maintains, call: func(ctx context.Context) (err error) {
		view, err = p.host.Read(ctx, s.id)
		return err
	}}
	err := w.await(ctx, r)
	w.requireExcuse(r, err)
	if err != nil || s.showedUnstored {
		return
	}
	if view.Seq < promised {
		w.violated("%s reads up to position %d, though %d was promised", s, view.Seq, promised)
	}
	earliest, err := view.Earliest(ctx)
	w.must("find the earliest cursor of "+s.String(), err)
	for e, err := range view.After(ctx, earliest) {
		w.must("page through "+s.String(), err)
		w.checkShownEvent(e)
	}
}

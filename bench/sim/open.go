package sim

import (
	"context"
	"path/filepath"
	"slices"
	"testing/synctest"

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

// resume opens a session, loaded or not, in any host.
func (w *world) resume(ctx context.Context, s *session) { w.open(ctx, w.anyProcess(), s) }

// open resumes a session, or sends its start or fork, for the first time or again.
func (w *world) open(ctx context.Context, p *process, s *session) {
	elsewhere, attaching := s.loaded() && s.holder != p, s.loaded()
	if !s.born && w.oneIn(3) { // A birth has many steps and is rare, so chance alone would seldom break its last ones.
		w.arm(p, 5+w.rng.IntN(15))
	}
	handle, how, err := w.sendOpen(ctx, p, s)
	synctest.Wait()
	w.note("%s: %s in %s: %s", s, how, p.name, outcome(err))
	if s.born && !attaching && p.fs.die(noFault) == powerCut {
		w.Stats[CutsInRecovery]++
	}
	switch {
	case err == nil && elsewhere:
		w.violated("%s is loaded in two hosts", s)
	case err == nil:
		s.holder, s.handle = p, handle
		w.opened(ctx, s, attaching)
	case is[*host.InUseError](err) && elsewhere:
		w.Stats[LeaseConflicts]++
	case !s.born && how == "resume" && is[*host.NotFoundError](err):
	case !s.born && (is[*fold.CeilingError](err) || is[*host.TurnNotFoundError](err)):
		s.retired = true
	case is[*host.RlmSessionConfigConflict](err) && how == "resume", is[*fold.FactConflict](err) && how == "resume":
	default:
		w.injected(how+" "+s.String(), err)
	}
}

func (w *world) sendOpen(ctx context.Context, p *process, s *session) (_ *host.Session, how string, _ error) {
	var follower host.Follower
	if !w.oneIn(4) { // A session with no follower can be unloaded for idleness.
		follower = w.witness
	}
	options := s.birth
	options.Follower = follower
	switch {
	case s.born != w.oneIn(4): // Some clients look for their session before they start it, and some start it again.
		handle, err := p.host.Resume(ctx, s.id, host.OpenOptions{Command: w.newID(), Plugins: w.someFacts(), Follower: follower})
		return handle, "resume", err
	case s.source == nil:
		handle, err := p.host.Start(ctx, host.StartOptions{OpenOptions: options, Mode: s.mode})
		return handle, "start", err
	}
	if w.medium.find(w.folder(s)) == nil {
		w.audit(ctx, s.source)
		s.inherited, s.history = s.source.history, s.source.history
		s.bequest = slices.DeleteFunc(slices.Clone(s.source.commands), func(c *command) bool { return c.first == nil })
	}
	handle, err := p.host.Fork(ctx, s.source.id, host.ForkOptions{OpenOptions: options, Turn: s.lastTurn})
	return handle, "fork", err
}

// opened has a client that finds its session newly loaded send again all that was ever answered.
func (w *world) opened(ctx context.Context, s *session, attached bool) {
	if !s.born && s.source != nil {
		w.Stats[Forks]++
		w.audit(ctx, s)
		settled := w.replay(s).settled
		s.commands = slices.DeleteFunc(s.bequest, func(c *command) bool { return settled[c.id] == nil })
	}
	if s.born = true; attached {
		return
	}
	w.together(s, func() {
		for _, c := range s.commands {
			if c.first != nil {
				w.send(s, c)
			}
		}
	})
}

func (w *world) closeSession(ctx context.Context, s *session) {
	if s.loaded() {
		err := s.handle.Close(ctx)
		synctest.Wait()
		w.note("%s: close: %s", s, outcome(err))
		w.injected("close "+s.String(), err)
	}
}

func (w *world) fork(ctx context.Context, source *session) {
	if !source.born || len(w.sessions) >= maxSessions {
		return
	}
	s := w.addSession(host.OpenOptions{Command: w.newID()})
	s.source = source
	if w.oneIn(3) {
		s.lastTurn = w.someTurn(source)
	}
	w.resume(ctx, s)
}

// exclusive runs an operation that needs the lease, and reports whether it succeeded.
func (w *world) exclusive(ctx context.Context, s *session, what string, do func(*host.Host) error) bool {
	if !w.oneIn(5) {
		w.closeSession(ctx, s)
	}
	p, held := w.anyProcess(), s.loaded()
	err := do(p.host)
	w.note("%s: %s in %s: %s", s, what, p.name, outcome(err))
	if held != is[*host.InUseError](err) {
		w.violated("%s %s, with its lease held: %t, gave %v", what, s, held, err)
	}
	return !held && !w.injected(what+" "+s.String(), err)
}

func (w *world) prune(ctx context.Context, s *session) {
	var turns int
	if s.born && w.exclusive(ctx, s, "prune", func(h *host.Host) (err error) {
		w.audit(ctx, s) // The model must learn the events before they go.
		turns, err = h.Prune(ctx, s.id, host.PruneOptions{KeepTurns: w.rng.IntN(3)})
		return err
	}) && turns > 0 {
		w.Stats[Prunes]++
	}
}

func (w *world) remove(ctx context.Context, s *session) {
	needed := slices.ContainsFunc(w.sessions, func(fork *session) bool { return fork.source == s && !fork.born && !fork.retired })
	if s.born && !needed && w.oneIn(3) {
		s.deleted = w.exclusive(ctx, s, "delete", func(h *host.Host) error { return h.Delete(ctx, s.id) })
		s.retired = !s.loaded()
	}
}

// read pages through a session with no lease. What it is shown must last.
func (w *world) read(ctx context.Context, s *session) {
	if !s.born {
		return
	}
	p := w.anyProcess()
	view, err := p.host.Read(ctx, s.id)
	w.note("%s: read in %s: %s", s, p.name, outcome(err))
	// The one exception: a reader cannot tell that the writer's fsync failed.
	if w.injected("read "+s.String(), err) || w.medium.hasLostBytes(filepath.Join(w.folder(s), "wal")) {
		return
	}
	if view.Seq < s.reached {
		w.violated("%s reads up to position %d, though a client knows of %d", s, view.Seq, s.reached)
	}
	earliest, err := view.Earliest(ctx)
	w.must("find the earliest cursor of "+s.String(), err)
	for e, err := range view.After(ctx, earliest) {
		w.must("page through "+s.String(), err)
		w.hearEvent(e)
	}
	s.reached = view.Seq
}

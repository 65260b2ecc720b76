package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/internal/relay"
	"github.com/refold/refold/host/stored"
)

// keyNamespace is the root of the ids that CommandID derives. Stored commands depend on it.
var keyNamespace = uuid.MustParse("7d1c0a52-3b0e-4c57-9a55-0f6f2b1e8c41")

// CommandID returns the id that stands for a key of the caller's own, such as a
// request's Idempotency-Key or a webhook's delivery id. Equal keys give equal ids on
// every machine. A key may have several parts, as in CommandID(tenant, request).
//
// A start's command id also names its session (see [SessionFor]), so that key must
// be unique in the store. Any other must be unique in its session.
func CommandID(key string, more ...string) ID {
	const customUUIDVersion = 8
	id := uuid.NewHash(sha256.New(), keyNamespace, []byte(key), customUUIDVersion)
	for _, part := range more {
		id = uuid.NewHash(sha256.New(), id, []byte(part), customUUIDVersion)
	}
	return id
}

// intake does the part of a command's admission that needs no session.
func (h *Host) intake(ctx context.Context, id ID, command Command) (in fold.Intake, began time.Time, err error) {
	began = h.cfg.Clock.Now()
	in, err = fold.NewIntake(id, command)
	if _, renames := in.Command().(Rename); renames && !h.Durable() {
		err = &EphemeralError{"rename"}
	}
	if err != nil {
		h.observeAnswer(command.Method(), false, err, began)
	}
	return in.Under(h.callerOf(ctx)), began, err
}

// Submit is [Session.Submit] for a session wherever it is. The command means the same in each case.
//
//   - If another host has the session, that host decides the command, under this host's pool, pins and ceiling too.
//   - If none has, this host loads it, and decides the command before any work starts.
//   - If this host has no runner, or the session's work is another pool's, it only stores the decision, and leaves the work to that pool.
//
// A prompt runs in this host's pool, and is a [*PoolError] while another named pool has unfinished work in the session.
// If the session's host cannot be reached for some seconds, the error is an [*InUseError].
func (h *Host) Submit(ctx context.Context, session, id ID, command Command) (Ack, error) {
	in, began, err := h.intake(ctx, id, command)
	if err != nil {
		return Ack{}, err
	}
	if s := h.sessions.get(session); s != nil {
		s.loop.UsedBy(loop.CallerByID)
		if ack, err := s.loop.Submit(ctx, in, began); !hasMoved(err) {
			return ack, err
		}
	}
	return detached(ctx, func() (Ack, error) { return h.deliver(ctx, session, in, OpenOptions{user: loop.CallerByID}, began) }, nil)
}

// inform gives a session news that this host has come by, and keeps trying for as long as the host lives.
// It loads no session for that, unless it has had to let go of it.
func (h *Host) inform(session, id ID, news Command) error {
	return h.persist(h.lifetime, func() error {
		return h.submitAsEngine(h.lifetime, session, id, news, OpenOptions{user: loop.Engine, onlyVisits: !h.setbacks.has(session)})
	})
}

// submitAsEngine is [Host.Submit] for a command of the engine's own. If that loads the session, it does so with o.
func (h *Host) submitAsEngine(ctx context.Context, session, id ID, command Command, o OpenOptions) error {
	in, began, err := h.intake(ctx, id, command)
	if err == nil {
		_, err = h.deliver(ctx, session, in, o, began)
	}
	return err
}

// delivery is a command on its way to a session.
type delivery struct {
	host    *Host
	session ID
	intake  fold.Intake
	open    OpenOptions // with which the session is loaded, if it is
	began   time.Time

	mayLoad  bool
	ack      Ack
	released bool // the host that decided it has let the session go
}

// deliver has a command decided wherever its session is.
func (h *Host) deliver(ctx context.Context, session ID, in fold.Intake, o OpenOptions, began time.Time) (Ack, error) {
	o = h.withOwnRunner(session, o)
	d := &delivery{host: h, session: session, intake: in, open: o, began: began, mayLoad: h.canRun(o) && !o.onlyVisits}
	route := func() error {
		return h.route(ctx, session, errand{
			here:      func(s *Session) error { return d.submitTo(ctx, s) },
			elsewhere: func() error { return d.relay(ctx) },
			stored:    func(w *stored.Writer) error { return d.decideStored(ctx, w) },

			partOfDrain: o.forCommit,
		})
	}
	err := route()
	// A host that cannot run the session just now can still stop or answer it.
	if (is[*RunnerError](err) || is[*LimitError](err)) && d.mayLoad && !in.IsPrompt() {
		d.mayLoad = false
		err = route()
	}
	if d.released {
		_, _ = h.revive(ctx, session, fold.Watching, o) // If this fails, the pool or an Await takes the turn up.
	}
	return d.ack, err
}

func (d *delivery) submitTo(ctx context.Context, s *Session) (err error) {
	s.loop.UsedBy(d.open.user)
	d.ack, err = s.loop.Submit(ctx, d.intake, d.began)
	return err
}

func (d *delivery) relay(ctx context.Context) error {
	h, sender := d.host, d.host.sender(d.open)
	check := func(state *fold.State) error { return state.CheckSender(d.intake.From(sender)) }
	answer, err := h.askAs(ctx, d.session, relay.Request{Command: relay.EncodeCommand(d.intake)}, sender, check)
	if err != nil {
		return err
	}
	h.watcher.Changed(d.session)
	d.released = answer.Released
	d.ack, err = answer.Result.Decode()
	return err
}

func (d *delivery) decideStored(ctx context.Context, w *stored.Writer) error {
	h := d.host
	env, err := h.envToLoad(ctx, &w.State.Header, d.open)
	if err != nil {
		return errors.Join(err, w.Abandon())
	}
	loadsForParent := d.open.forParent && w.State.CheckPool(env) == nil
	if !d.mayLoad || !loadsForParent && !w.State.LoadsFor(d.intake, env) {
		return d.visit(w, env)
	}
	s, err := h.load(ctx, w, d.open, env, true)
	if err != nil {
		return err
	}
	pending := s.loop.StartSubmitting(d.intake, d.began)
	_ = h.activate(s, d.open, ActivityChanged) // If that fails before the command is stored, so does the command.
	d.ack, err = pending.Await(ctx)
	return err
}

// visit stores the command's decision, and frees the lease.
func (d *delivery) visit(w *stored.Writer, env fold.Env) error {
	h := d.host
	ack, events, answer := fold.Visit(w.State, d.intake.From(h.sender(d.open)), env)
	if err := h.endVisit(w, events, env.Now); err != nil {
		ack, answer = Ack{}, err
	}
	h.observeAnswer(d.intake.Command().Method(), ack.Replayed, answer, d.began)
	d.ack = ack
	return answer
}

// endVisit stores a visit's events, if it has any, and frees the lease. Once they are stored, nothing can fail the visit.
func (h *Host) endVisit(w *stored.Writer, events []event.Event, now event.Time) error {
	id := w.State.Header.Session
	err := w.Append(events, now)
	if len(events) == 0 {
		err = w.Confirm() // The answer may be a replay of a commit whose own host died before it was safe.
	}
	if err != nil || len(events) == 0 {
		_ = w.Abandon()
		if err != nil {
			return &AppendError{Session: id, Err: err}
		}
		return nil
	}
	if err := w.Close(); err != nil {
		h.cfg.Logger.Warn("a log did not close cleanly", "session", id, "error", err)
	}
	h.watcher.Changed(id)
	h.tellFamilyNow(&w.State.Header, events)
	return nil
}

// CloseSession is [Session.Close] for a session wherever it is. One that is not loaded
// stays so: its turn is cancelled, if it has one, and nothing of it runs.
func (h *Host) CloseSession(ctx context.Context, session ID) error {
	sender := h.sender(OpenOptions{})
	checkPins := func(state *fold.State) error { return sender.CheckPins(state, ID{}) }
	_, err := detached(ctx, func() (struct{}, error) {
		return struct{}{}, h.route(ctx, session, errand{
			here: func(s *Session) error { return s.close(ctx) },
			elsewhere: func() error {
				answer, err := h.askAs(ctx, session, relay.Request{Close: true}, sender, checkPins)
				if err == nil {
					_, err = answer.Result.Decode()
				}
				return err
			},
			stored: func(w *stored.Writer) error {
				env := h.env(nil)
				env.StoreFailed = h.setbacks.has(session)
				if err := checkPins(w.State); err != nil {
					return errors.Join(err, w.Abandon())
				}
				if err := h.endVisit(w, fold.VisitToClose(w.State, env), env.Now); err != nil {
					return err
				}
				h.setbacks.end(session)
				return nil
			},
		})
	}, nil)
	return err
}

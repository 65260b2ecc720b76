package bench

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// steersPerTurn is the length of a turn, in the workloads that need turns to end.
const steersPerTurn = 100

// consumeSteers is a runner whose turn lasts until it is cancelled.
func consumeSteers(ctx context.Context, step *host.Step) (host.Reply, error) {
	for {
		if _, err := step.Steers(ctx); err != nil {
			return host.Reply{}, err
		}
	}
}

// engine is Refold through its host API, with default settings. A command is a steer.
type engine struct{ host *host.Host }

func newEngine(store eventlog.Store) (engine, error) {
	// The runner's calls never end, so closing does not wait for them.
	h, err := host.New(host.Config{Store: store, NewRunner: host.StepFunc(consumeSteers).New, DrainTimeout: -1})
	return engine{h}, err
}

func diskEngine(dir string, opts disk.Options) (engine, error) {
	store, err := disk.New(dir, opts)
	if err != nil {
		return engine{}, err
	}
	return newEngine(store)
}

// On returns a host on any store. Closing the host leaves the store open.
func On(store eventlog.Store) (Store, error) { return newEngine(store) }

// Durable returns a durable host in dir.
func Durable(dir string) (Store, error) { return diskEngine(dir, disk.Options{}) }

// Ephemeral returns an ephemeral host. A running turn is never evicted, so its
// budget is far more than any load fills.
func Ephemeral(string) (Store, error) { return newEngine(ring.New(2 << 30)) }

func (e engine) NewSession() (Session, error) { return e.start() }

func (e engine) Close() error { return e.host.Close(context.Background()) }

// start returns a new session with a running turn.
func (e engine) start() (*steeredTurn, error) {
	session, err := e.host.Start(context.Background(), host.StartOptions{})
	if err != nil {
		return nil, err
	}
	s := &steeredTurn{session: session}
	return s, s.nextTurn()
}

// steeredTurn is a session and its running turn.
type steeredTurn struct {
	session *host.Session
	turn    host.ID
	steers  int // that steerWhile has sent
}

func (s *steeredTurn) Submit(id host.ID, text string) error {
	for {
		_, err := s.session.Submit(context.Background(), id, host.Steer{Turn: s.turn, Input: host.Input{Text: text}})
		if _, behind := errors.AsType[*fold.BackpressuredError](err); !behind {
			return err
		}
		runtime.Gosched()
	}
}

func (s *steeredTurn) nextTurn() error {
	s.turn = host.NewID()
	_, err := s.session.Submit(context.Background(), s.turn, host.StartTurn{Input: host.Input{Text: commandText}, IfBusy: fold.IfBusyReplace})
	return err
}

// steerWhile sends steers one at a time, in turns of steersPerTurn, while more is true.
func (s *steeredTurn) steerWhile(more func() bool) error {
	for more() {
		if err := s.Submit(host.NewID(), commandText); err != nil {
			return err
		}
		s.steers++
		if s.steers%steersPerTurn == 0 {
			if err := s.nextTurn(); err != nil {
				return err
			}
		}
	}
	return nil
}

// AroundEviction returns one ephemeral session's acks a second while its budget
// fills, and then over as many commands again.
func AroundEviction(budget int64) (before, after float64, err error) {
	store := ring.New(budget)
	e, err := newEngine(store)
	if err != nil {
		return 0, 0, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	s, err := e.start()
	if err != nil {
		return 0, 0, err
	}
	began := time.Now()
	if err := s.steerWhile(func() bool { return s.steers%steersPerTurn != 0 || store.Stats().Evicted == 0 }); err != nil {
		return 0, 0, err
	}
	filling, n := time.Since(began), s.steers
	evicting, err := timed(func() error { return s.steerWhile(func() bool { return s.steers < 2*n }) })
	return float64(n) / filling.Seconds(), float64(n) / evicting.Seconds(), err
}

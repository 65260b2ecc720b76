//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/rpc"
	"os"
	"sync/atomic"
	"time"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// A replica gets its settings from these variables.
const (
	nameVariable  = "PGSOAK_NAME"
	urlVariable   = "PGSOAK_URL"
	dataVariable  = "PGSOAK_DATA" // in the place of the URL, for a disk store
	tillVariable  = "PGSOAK_TILL"
	modelVariable = "PGSOAK_MODEL"
)

// ServeIfChild makes this process a replica until its stdin ends, if a soak has started it as one.
func ServeIfChild() {
	if os.Getenv(nameVariable) == "" {
		return
	}
	if err := serve(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve() error {
	logger := slog.New(slog.NewTextHandler(os.Stderr, nil))
	store, err := openStore(logger)
	if err != nil {
		return err
	}
	clock := new(jumpingClock)
	h, err := host.New(host.Config{
		Store: store, NewRunner: newAgent(shop.Till(os.Getenv(tillVariable)), os.Getenv(modelVariable)).New,
		Pool: "soak", Logger: logger, Clock: clock, IdleTimeout: leaseTimeout / 4, // So that sessions unload while they wait.
		Approval: host.Policy{Allow: []string{shop.Look, shop.Put, shop.Pay, shop.Charge, shop.Ship, shop.Nap}},
		RetryFor: 2 * maxClockLag, // A clock that is put right again makes an outage seem that much longer.
	})
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err := server.Register(&Service{h, clock}); err != nil {
		return err
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

func openStore(logger *slog.Logger) (eventlog.Store, error) {
	if dir := os.Getenv(dataVariable); dir != "" {
		return disk.New(dir, disk.Options{})
	}
	return postgres.Connect(context.Background(), os.Getenv(urlVariable),
		postgres.Options{HostName: os.Getenv(nameVariable), LeaseTimeout: leaseTimeout, Logger: logger})
}

// jumpingClock is the system's clock, but that its time of day can be wrong.
type jumpingClock struct{ offset atomic.Int64 }

func (c *jumpingClock) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

func (*jumpingClock) AfterFunc(d time.Duration, f func()) func() bool {
	return time.AfterFunc(d, f).Stop
}

// Operation is what a client asks of a replica.
type Operation string

const (
	startSession Operation = "start"
	startTurn    Operation = "turn"
	addNote      Operation = "note"
	decide       Operation = "decide"
	complete     Operation = "complete"
	resolve      Operation = "resolve"
	setClock     Operation = "set the clock"
	// inspect only reads, so a turn that nobody sends a command for has to be adopted.
	inspect Operation = "inspect"
)

// Request is one call of a client. It is exported for package rpc, as are Reply and Service.
type Request struct {
	Operation        Operation
	Session, Command host.ID
	Subject          host.ID // the approval, the call or the turn
	Affirms          bool    // it approves, or says that the call happened
	Offset           time.Duration
}

// Reply answers a [Request].
type Reply struct {
	Replayed bool
	// TooLate says that a decision, a result or a resolution was not needed any more.
	TooLate bool
	// Refusal is set for any other answer that no retry can change.
	Refusal string

	// These describe an inspected turn, and its session.
	Unfinished   bool
	Approval     host.ID
	MayRepeat    bool    // the approval has a warning
	Deferred     host.ID // a call that waits for its job
	UnknownCalls []event.PastCall
}

// Service is a replica's host.
type Service struct {
	host  *host.Host
	clock *jumpingClock
}

// Do returns an error if the request should be tried again.
func (s *Service) Do(request Request, reply *Reply) error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	err := s.do(ctx, request, reply)
	switch {
	case is[*host.RequestError](err), is[*host.CallError](err):
		reply.TooLate = true
	case is[*host.Rejection](err), is[*host.CorruptError](err), is[*host.NotFoundError](err): // A correct client of a correct store never gets these.
		reply.Refusal = err.Error()
	default:
		return err
	}
	return nil
}

func (s *Service) do(ctx context.Context, request Request, reply *Reply) error {
	var command host.Command
	switch request.Operation {
	case startSession:
		_, err := s.host.Create(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Command: request.Command}})
		return err
	case inspect:
		return s.inspect(ctx, request, reply)
	case setClock:
		s.clock.offset.Store(int64(request.Offset))
		return nil
	case startTurn:
		command = host.StartTurn{Input: host.Input{Text: "settle the order"}}
	case addNote:
		command = fold.AppendEvent{Type: "note", Value: `"a note"`}
	case decide:
		decision := host.DecideApproval{Approval: request.Subject, Choice: host.Abort}
		if request.Affirms {
			decision.Choice = host.AllowOnce
		}
		command = decision
	case complete:
		command = host.CompleteCall{Call: request.Subject, Result: shop.Result}
	case resolve:
		command = host.ResolveCall{Call: request.Subject, Happened: request.Affirms}
	}
	ack, err := s.host.Submit(ctx, request.Session, request.Command, command)
	reply.Replayed = ack.Replayed
	return err
}

func (s *Service) inspect(ctx context.Context, request Request, reply *Reply) error {
	view, err := s.host.View(ctx, request.Session)
	if err != nil {
		return err
	}
	reply.Unfinished, reply.UnknownCalls = view.Unfinished(request.Subject), view.UnknownCalls
	if pending := view.Pending(); pending != nil {
		reply.Approval, reply.MayRepeat = pending.Approval.Approval, pending.Approval.Warning != nil
	}
	if wait := view.WaitingFor; wait.Kind == event.ForCall {
		reply.Deferred = wait.ID
	}
	return nil
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

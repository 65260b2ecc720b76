//go:build unix

package pgsoak

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/rpc"
	"os"

	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// A replica gets its settings from these variables.
const (
	nameVariable    = "PGSOAK_NAME"
	urlVariable     = "PGSOAK_URL"
	effectsVariable = "PGSOAK_EFFECTS"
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
	effects, err := os.OpenFile(os.Getenv(effectsVariable), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	store, err := postgres.Connect(context.Background(), os.Getenv(urlVariable),
		postgres.Options{HostName: os.Getenv(nameVariable), LeaseTimeout: leaseTimeout, Logger: logger})
	if err != nil {
		return err
	}
	h, err := host.New(host.Config{
		Store: store, NewRunner: runner{effects}.New, Pool: "soak", Logger: logger,
		Approval: host.Policy{Allow: []string{lookUpTool, chargeTool, notifyTool}},
	})
	if err != nil {
		return err
	}
	server := rpc.NewServer()
	if err := server.Register(&Service{h}); err != nil {
		return err
	}
	server.ServeConn(pipes{os.Stdin, os.Stdout})
	return nil
}

// Operation is what a client asks of a replica.
type Operation string

const (
	startSession Operation = "start"
	startTurn    Operation = "turn"
	addNote      Operation = "note"
	approve      Operation = "approve"
	// inspect only reads, so a turn that nobody sends a command for has to be adopted.
	inspect Operation = "inspect"
)

// Request is one call of a client. It is exported for package rpc, as are Reply and Service.
type Request struct {
	Operation        Operation
	Session, Command host.ID
	Subject          host.ID // the approval to approve, or the turn to inspect
}

// Reply answers a [Request].
type Reply struct {
	Replayed bool
	// Refusal is set for an answer that no retry can change.
	Refusal string

	Unfinished bool
	Approval   host.ID // that the turn waits for
}

// Service is a replica's host.
type Service struct{ host *host.Host }

// Do returns an error if the request should be tried again.
func (s *Service) Do(request Request, reply *Reply) error {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTimeout)
	defer cancel()
	err := s.do(ctx, request, reply)
	if isLasting(err) {
		reply.Refusal = err.Error()
		return nil
	}
	return err
}

func (s *Service) do(ctx context.Context, request Request, reply *Reply) error {
	var command host.Command
	switch request.Operation {
	case startSession:
		_, err := s.host.Start(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Command: request.Command}})
		return err
	case inspect:
		view, err := s.host.View(ctx, request.Session)
		if err != nil {
			return err
		}
		reply.Unfinished = view.Unfinished(request.Subject)
		if pending := view.Pending(); pending != nil {
			reply.Approval = pending.Approval.Approval
		}
		return nil
	case startTurn:
		command = host.StartTurn{Input: host.Input{Text: "settle the order"}}
	case addNote:
		command = fold.AppendEvent{Type: "note", Value: `"a note"`}
	case approve:
		command = host.DecideApproval{Approval: request.Subject, Choice: fold.AllowOnce}
	}
	ack, err := s.host.Submit(ctx, request.Session, request.Command, command)
	reply.Replayed = ack.Replayed
	return err
}

// isLasting reports an error that a correct client of a correct store never gets.
func isLasting(err error) bool {
	_, rejected := errors.AsType[*host.Rejection](err)
	_, corrupt := errors.AsType[*host.CorruptError](err)
	_, missing := errors.AsType[*host.NotFoundError](err)
	return rejected || corrupt || missing
}

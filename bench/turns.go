package bench

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
)

// Frontend is one way to reach a host: the Go API, or a protocol adapter with a client.
type Frontend interface {
	// NewConversation returns a function that runs one whole turn of a new session.
	NewConversation() (runTurn func(prompt string) error, err error)
	// Close closes the host too.
	Close() error
}

// answerAtOnce is a runner whose turn is one instant model call.
func answerAtOnce(_ context.Context, step *host.Step) (host.Reply, error) {
	step.Say(commandText)
	return host.Reply{}, nil
}

// TurnRate returns how many turns a second a frontend completes on a new durable
// host in dir. The turns are shared among sessions that each run one at a time.
func TurnRate(dir string, open func(*host.Host) (Frontend, error), sessions, turns int) (rate float64, err error) {
	store, err := disk.New(dir, disk.Options{})
	if err != nil {
		return 0, err
	}
	h, err := host.New(host.Config{Store: store, NewRunner: host.StepFunc(answerAtOnce).New})
	if err != nil {
		return 0, err
	}
	frontend, err := open(h)
	if err != nil {
		return 0, errors.Join(err, h.Close(context.Background()))
	}
	defer func() { err = errors.Join(err, frontend.Close()) }()

	conversations := make([]func(string) error, sessions)
	for i := range conversations {
		conversations[i], err = frontend.NewConversation()
		if err != nil {
			return 0, err
		}
	}
	took, err := timed(func() error { return shareTurns(conversations, turns) })
	return float64(turns) / took.Seconds(), err
}

func shareTurns(conversations []func(string) error, turns int) error {
	var taken atomic.Int64
	var running errgroup.Group
	for _, runTurn := range conversations {
		running.Go(func() error {
			for {
				number := taken.Add(1)
				if number > int64(turns) {
					return nil
				}
				if err := runTurn(commandText); err != nil {
					return err
				}
			}
		})
	}
	return running.Wait()
}

// GoAPI is the frontend that the adapters are compared with: Submit, then Await.
func GoAPI(h *host.Host) (Frontend, error) { return goAPI{h}, nil }

type goAPI struct{ host *host.Host }

func (g goAPI) NewConversation() (func(string) error, error) {
	ctx := context.Background()
	session, err := g.host.Start(ctx, host.StartOptions{})
	if err != nil {
		return nil, err
	}
	return func(prompt string) error {
		turn := host.NewID()
		if _, err := session.Submit(ctx, turn, host.StartTurn{Input: host.Input{Text: prompt}}); err != nil {
			return err
		}
		result, err := session.Await(ctx, turn)
		if err == nil && result.Error != nil {
			return result.Error
		}
		return err
	}, nil
}

func (g goAPI) Close() error { return g.host.Close(context.Background()) }

package bench

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// stateFilters holds each filter by what a session is doing, under the prompt that takes a stateRunner there.
var stateFilters = map[string]host.Query{
	"running":  {Phase: host.PhaseRunning},
	"stranded": {Phase: host.PhaseStranded},
	"failed":   {Phase: host.PhaseFailed},
	"unknown":  {Unknown: true},
	"approval": {WaitsFor: host.ForApproval},
	"call":     {WaitsFor: host.ForCall},
	"timer":    {WaitsFor: host.ForTimer},
}

// stateRunner takes a turn to the state that its prompt names.
type stateRunner struct{}

func (r stateRunner) New(context.Context, host.Binding) (host.Runner, error) { return r, nil }

func (stateRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	if step.Number > 1 {
		return host.Reply{Answer: "done"}, nil
	}
	switch state := step.Input[0].Text; state {
	case "running", "stranded":
		<-ctx.Done()
		return host.Reply{}, ctx.Err()
	case "failed":
		return host.Reply{}, errors.New("no such model")
	default:
		return host.Reply{Calls: []event.Call{{Tool: state}}}, nil
	}
}

func (stateRunner) Act(_ context.Context, action host.Action) (string, error) {
	const longerThanAnyRun = 48 * time.Hour
	switch action.Tool {
	case "call":
		return "", fold.Deferred{For: longerThanAnyRun}
	case "timer":
		return "", fold.Sleeping{For: longerThanAnyRun}
	}
	panic("the answer is lost")
}

// anHourAgo is a clock that runs an hour late.
type anHourAgo struct{}

func (anHourAgo) Now() time.Time { return time.Now().Add(-time.Hour) }

func (anHourAgo) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// fillStates stores a page of sessions for each of stateFilters. They are older than all others, and so the hardest to find.
func fillStates(b *testing.B, dir string) {
	fill := func(pool string, wanted func(state string) bool) *host.Host {
		store, err := disk.New(dir, disk.Options{FS: new(fixtureFS)})
		check(b, err)
		h, err := host.New(host.Config{
			Store: store, NewRunner: stateRunner{}.New, Pool: pool, Clock: anHourAgo{}, DrainTimeout: -1,
			Approval: host.Policy{Allow: []string{"unknown", "call", "timer"}}, Logger: slog.New(slog.DiscardHandler),
		})
		check(b, err)
		for state, query := range stateFilters {
			if wanted(state) {
				bringPageTo(b, h, state, query)
			}
		}
		return h
	}
	stopped := fill("stopped", func(state string) bool { return state != "running" })
	check(b, stopped.Close(b.Context()))
	live := fill("live", func(state string) bool { return state == "running" })
	b.Cleanup(func() { check(b, live.Close(context.Background())) })
}

func bringPageTo(b *testing.B, h *host.Host, state string, query host.Query) {
	ctx := b.Context()
	query.Labels = host.Labels{"state": state}
	for range findPageSize {
		session, err := h.Start(ctx, host.StartOptions{Labels: query.Labels})
		check(b, err)
		_, err = session.Submit(ctx, host.NewID(), host.StartTurn{Input: host.Input{Text: state}})
		check(b, err)
	}
	if state == "stranded" {
		return // They will be, once their host has stopped.
	}
	for count, ticks := 0, time.Tick(time.Millisecond); count < findPageSize; <-ticks {
		var err error
		count, err = h.Count(ctx, query)
		check(b, err)
	}
}

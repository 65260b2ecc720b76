package host_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/host"
)

// fussyFollower panics at any text but the start of a message.
type fussyFollower struct{ closed chan error }

func (f fussyFollower) Closed(cause error) { f.closed <- cause }

func (fussyFollower) Observe(e host.ViewEvent) {
	if e.Delta != nil && e.Delta.Offset > 0 {
		panic("boom")
	}
}

// The second token finds the loop idle, so the runner's own goroutine tells the follower.
func TestAFollowersPanicAtATokenIsNotTheRunners(t *testing.T) {
	returned := false
	inWorld(t, func(w *world) {
		follower, session := fussyFollower{make(chan error, 1)}, w.start()
		w.ok(session.Follow(follower, nil))
		w.submit(session, say("go"))
		_ = refused[*host.AppendError](w, <-follower.closed)
		synctest.Wait()
		if !returned {
			t.Error("the panic reached the runner")
		}
	}, runner(func(_ context.Context, step *host.Step) (host.Reply, error) {
		step.Say("one")
		time.Sleep(time.Millisecond)
		step.Say("two")
		returned = true
		return host.Reply{}, nil
	}))
}

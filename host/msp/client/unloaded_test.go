package client_test

import (
	"errors"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

func TestAwaitEndsWhenTheHostUnloadsTheSession(t *testing.T) {
	ctx, c := t.Context(), spawn(t, "continuing "+t.TempDir())
	defer c.Close(ctx)
	s := must(c.Start(ctx, client.NewCommandID()))
	turn := must(s.Send(ctx, client.NewCommandID(), "hang"))
	if err := c.Call(ctx, "session/leave", map[string]string{"sessionId": s.ID(), "commandId": client.NewCommandID()}, new(any)); err != nil {
		t.Fatal(err)
	}
	_, err := s.Await(ctx, turn)
	if unloaded, ok := errors.AsType[*client.UnloadedError](err); !ok || unloaded.Reason != "leave" {
		t.Fatalf("got %v", err)
	}

	s = must(c.Resume(ctx, s.ID()))
	if err := c.Call(ctx, "turn/cancel", map[string]string{"sessionId": s.ID(), "commandId": client.NewCommandID()}, new(any)); err != nil {
		t.Fatal(err)
	}
	if terminal := must(s.Await(ctx, turn)); terminal != "cancelled" {
		t.Errorf("after the resume, the turn ended %s", terminal)
	}
}

package postgres_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func runReplica(ctx context.Context, db *pgxpool.Pool, support agent.Agent, serve func(*host.Host) error) error {
	store, err := postgres.New(db, postgres.Options{})
	if err != nil {
		return err
	}
	defer store.Close()
	h, err := host.New(host.Config{Store: store, NewRunner: support.New, Pool: "support"})
	if err != nil {
		return err
	}
	return errors.Join(serve(h), h.Close(context.WithoutCancel(ctx)))
}

func TestOneReplicaAwaitsTheTurnThatAnotherWasGiven(t *testing.T) {
	w, ctx := newPrivateWorld(t), t.Context()
	db := must(pgxpool.New(ctx, w.cluster.URL()))
	defer db.Close()
	support := agent.Agent{Model: agenttest.Script(agenttest.Say("Hello."))}

	var session, turn host.ID
	w.ok(runReplica(ctx, db, support, func(h *host.Host) error {
		session = must(h.Create(ctx, host.StartOptions{}))
		turn = must(h.Submit(ctx, session, host.NewID(), host.StartTurn{Input: host.Input{Text: "Hi"}})).Subject
		return nil
	}))
	w.ok(runReplica(ctx, db, support, func(h *host.Host) error {
		result, err := h.Await(ctx, session, turn)
		if result.Answer != "Hello." {
			t.Errorf("the turn ended with %+v", result)
		}
		return err
	}))
}

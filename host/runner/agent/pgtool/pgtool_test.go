package pgtool_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/pgtool"
)

// runTurn has a new host refund once, and returns that call as the log has it.
func runTurn(t *testing.T, cfg host.Config) event.Item {
	h := agenttest.NewHost(t, cfg)
	session := h.NewSession(nil)
	equal(t, h.Result(session, h.Prompt(session, "refund")).Terminal, event.Completed)
	return h.Calls(session)[0]
}

func TestACallCommitsAndLeavesOnlyItsKey(t *testing.T) {
	s := newShop(t)
	tool := refundTool(s.open(), nothingMore)
	must(s.pool.Exec(t.Context(), `INSERT INTO refold_tool_calls VALUES (gen_random_uuid(), true, 0, 'left by a crash', now() - interval '2 days')`))
	call := runTurn(t, refunding(tool))
	equal(t, call.Text, "refunded A1")
	equal(t, s.count("refunds"), 1)
	s.awaitNone(keptResults)
	equal(t, s.count(fmt.Sprintf("refold_tool_calls WHERE done AND key = '%s'", call.ID)), 1)
}

func TestACallThatFailsHasNoEffect(t *testing.T) {
	exec := func(sql string) func(context.Context, pgx.Tx) error {
		return func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, sql)
			return nil
		}
	}
	for name, c := range map[string]struct {
		afterPaying func(context.Context, pgx.Tx) error
		says        string
	}{
		"an error":               {func(context.Context, pgx.Tx) error { return errors.New("no funds") }, "no funds"},
		"a timeout of its own":   {func(context.Context, pgx.Tx) error { return context.DeadlineExceeded }, "deadline"},
		"an error that it hides": {exec(`SELECT 1/0`), "rolled back"},
		"a commit of its own":    {func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) }, "does not end its transaction"},
		"a deferred result":      {func(context.Context, pgx.Tx) error { return agent.Defer(time.Hour) }, "cannot defer"},
		"a constraint at the commit": {
			exec(`CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO once VALUES (1), (1)`), "duplicate key",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			call := runTurn(t, refunding(refundTool(s.open(), c.afterPaying)))
			contains(t, call.Text, c.says)
			equal(t, call.NoEffect, true)
			equal(t, s.count("refunds")+s.count("refold_tool_calls"), 0)
		})
	}
}

func TestAPanicIsRolledBackAndRunAgain(t *testing.T) {
	s := newShop(t)
	call := runTurn(t, refunding(refundTool(s.open(), func(ctx context.Context, _ pgx.Tx) error {
		if agent.CallFrom(ctx).Attempt == 1 {
			panic("out of paper")
		}
		return nil
	})))
	equal(t, call.Text, "refunded A1")
	equal(t, s.count("refunds"), 1)
}

func TestACommitWhoseAnswerIsLostIsFound(t *testing.T) {
	s := newShop(t)
	proxy := must(pgtest.NewProxy(cluster.Addr()))
	t.Cleanup(func() { _ = proxy.Close() })
	db := must(pgtool.Open(t.Context(), s.connect(strings.Replace(s.url, cluster.Addr(), proxy.Addr(), 1)), pgtool.Options{}))
	runs := 0
	call := runTurn(t, refunding(refundTool(db, func(context.Context, pgx.Tx) error {
		runs++
		proxy.LoseAnswer([]byte("commit\x00"))
		return nil
	})))
	equal(t, call.Text, "refunded A1")
	equal(t, []int{runs, s.count("refunds")}, []int{1, 1})
	s.awaitNone(keptResults)
}

func TestTheCheckOutlastsARestartOfTheDatabase(t *testing.T) {
	own := pgtest.Start(t)
	s := newShopIn(t, own)
	h := agenttest.NewHost(t, refunding(refundTool(s.open(), nothingMore)))
	session := h.NewSession(nil)
	h.CrashAt(agenttest.AfterTool("refund"))
	turn := h.Prompt(session, "refund")
	h.AwaitCrash()
	own.Crash()
	h.Restart()
	equal(t, own.Start(t.Context()), nil)
	equal(t, h.Result(session, turn).Answer, "refunded A1")
	equal(t, s.count("refunds"), 1)
}

// No later run of a cancelled call takes its key, so only the fence stops the one that comes late.
func TestACancelledCallCannotCommitLate(t *testing.T) {
	s := newShop(t)
	began, release, late := make(chan struct{}), make(chan struct{}), make(chan error)
	h := agenttest.NewHost(t, refunding(refundTool(s.open(), nothingMore), func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		close(began)
		<-release
		output, err := next(context.WithoutCancel(ctx), call.Args)
		late <- err
		return output, err
	}))
	session := h.NewSession(nil)
	turn := h.Prompt(session, "refund")
	<-began
	h.Do(session, host.Cancel{Turn: turn})
	for e, err := range h.Subscribe(t.Context(), session, host.Cursor{}) {
		if resolved, ok := must(e, err).Fact.(*event.CallResolved); ok {
			equal(t, resolved.Call.Standing, event.NotHappened)
			break
		}
	}
	close(release)
	equal(t, errors.Is(<-late, agent.ErrNoEffect), true)
	equal(t, s.count("refunds"), 0)
}

func TestRunsThatRaceCommitOnce(t *testing.T) {
	s := newShop(t)
	ctx := agent.WithCall(t.Context(), agent.Call{Key: host.NewID()})
	outputs := make([]string, 8)
	var racing sync.WaitGroup
	for i := range outputs {
		racing.Go(func() {
			outputs[i] = must(refundTool(s.open(), nothingMore).Run(ctx, json.RawMessage(`{"order":"A1"}`)))
		})
	}
	racing.Wait()
	equal(t, strings.Join(outputs, ""), strings.Repeat("refunded A1", 8))
	equal(t, s.count("refunds"), 1)
}

func TestOptions(t *testing.T) {
	s := newShop(t)
	db := must(pgtool.Open(t.Context(), s.pool, pgtool.Options{Table: pgx.Identifier{"public", `odd "%s" name`}, Tx: pgx.TxOptions{IsoLevel: pgx.Serializable}}))
	var isolation string
	runTurn(t, refunding(refundTool(db, func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, `SHOW transaction_isolation`).Scan(&isolation)
	})))
	equal(t, isolation, "serializable")
	equal(t, s.count(`"odd ""%s"" name"`), 1)
}

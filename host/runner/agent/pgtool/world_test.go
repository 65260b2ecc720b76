package pgtool_test

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/agent/pgtool"
)

var (
	cluster   *pgtest.Cluster
	launchErr error
	// runReplica is set where processes can be stopped. It makes the test binary a host, if the environment says so.
	runReplica = func() {}
)

func TestMain(m *testing.M) {
	runReplica()
	cluster, launchErr = pgtest.Launch(context.Background())
	code := m.Run()
	if launchErr == nil {
		_ = cluster.Close()
	}
	os.Exit(code)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("no %q in %q", part, text)
	}
}

// shop is a database with a table of refunds, which has no constraint against paying twice.
type shop struct {
	*testing.T
	url  string
	pool *pgxpool.Pool
}

func newShop(t *testing.T) *shop {
	pgtest.Require(t, launchErr)
	return newShopIn(t, cluster)
}

func newShopIn(t *testing.T, cluster *pgtest.Cluster) *shop {
	s := &shop{T: t, url: must(cluster.NewDatabase(t.Context()))}
	s.pool = s.connect(s.url)
	must(s.pool.Exec(t.Context(), `CREATE TABLE refunds (id serial, order_id text)`))
	return s
}

func (s *shop) connect(url string) *pgxpool.Pool {
	pool := must(pgxpool.New(s.Context(), url))
	s.Cleanup(pool.Close)
	return pool
}

func (s *shop) open() *pgtool.DB { return must(pgtool.Open(s.Context(), s.pool, pgtool.Options{})) }

func (s *shop) count(rows string) (n int) {
	s.Helper()
	equal(s.T, s.pool.QueryRow(s.Context(), `SELECT count(*) FROM `+rows).Scan(&n), nil)
	return n
}

// awaitNone waits for rows to go, which sends no signal.
func (s *shop) awaitNone(rows string) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); s.count(rows) > 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("there are still %s", rows)
		}
	}
}

const keptResults = `refold_tool_calls WHERE result IS NOT NULL`

// refundTool pays, and then calls afterPaying inside its transaction.
func refundTool(db *pgtool.DB, afterPaying func(context.Context, pgx.Tx) error) agent.Tool {
	return pgtool.Func(db, "refund", "", func(ctx context.Context, tx pgx.Tx, in Refund) (string, error) {
		if _, err := tx.Exec(ctx, `INSERT INTO refunds (order_id) VALUES ($1)`, in.Order); err != nil {
			return "", err
		}
		return "refunded " + in.Order, afterPaying(ctx, tx)
	})
}

func nothingMore(context.Context, pgx.Tx) error { return nil }

// refunding returns a host whose model asks for one refund at each prompt, and then says its result.
func refunding(tool agent.Tool, around ...agent.ToolMiddleware) host.Config {
	model := agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if c.Replies == 0 {
			return agenttest.Call("refund", `{"order":"A1"}`)
		}
		return agenttest.Say(c.LastOutput())
	})
	refunder := agent.Agent{Model: model, Tools: []agent.Tool{tool}, AroundTool: around}
	return host.Config{NewRunner: refunder.New, Approval: host.Policy{Allow: []string{"refund"}}}
}

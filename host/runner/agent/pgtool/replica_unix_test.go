//go:build unix

package pgtool_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/pgtool"
)

// The points at which a replica halts.
const (
	beforeBegin  = "before its transaction"
	beforeCommit = "before its commit"
	afterCommit  = "after its commit"
)

var startCommand, turnCommand = host.CommandID("start"), host.CommandID("turn")

func init() {
	runReplica = func() {
		if url := os.Getenv("REPLICA_URL"); url != "" {
			replica(url, os.Getenv("REPLICA_HALTS"))
		}
	}
}

// replica starts a refund, and halts at a point until it has been stopped and continued. It prints a line there, and when its run has ended.
func replica(url, haltsAt string) {
	ctx := context.Background()
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	reach := func(point string) {
		if point == haltsAt {
			fmt.Println("halted")
			<-continued
		}
	}
	db := must(pgtool.Open(ctx, must(pgxpool.New(ctx, url)), pgtool.Options{MaxIdle: 6 * time.Second}))
	tool := refundTool(db, func(context.Context, pgx.Tx) error {
		reach(beforeCommit)
		return nil
	})
	h := newReplicaHost(connectStore(url), refunding(tool, func(ctx context.Context, call agent.ToolCall, next agent.ToolFunc) (string, error) {
		reach(beforeBegin)
		output, err := next(context.WithoutCancel(ctx), call.Args) // as if it had yet to notice the loss of its lease
		reach(afterCommit)
		fmt.Println("ended")
		return output, err
	}))
	session := must(h.Create(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Command: startCommand}}))
	must(h.Submit(ctx, session, turnCommand, host.StartTurn{Input: host.Input{Text: "refund"}}))
	time.Sleep(time.Minute) // until it is killed
}

func connectStore(url string) *postgres.Store {
	return must(postgres.Connect(context.Background(), url, postgres.Options{LeaseTimeout: 3 * time.Second}))
}

func newReplicaHost(store *postgres.Store, cfg host.Config) *host.Host {
	cfg.Store, cfg.Pool, cfg.Logger = store, "refunds", slog.New(slog.DiscardHandler)
	return must(host.New(cfg))
}

func TestOneRefundWhereverItsHostIsKilledOrPaused(t *testing.T) {
	for _, halt := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		for _, point := range []string{beforeBegin, beforeCommit, afterCommit} {
			t.Run(fmt.Sprint(halt, " ", point), func(t *testing.T) {
				t.Parallel()
				s := newShop(t)
				first := exec.CommandContext(t.Context(), must(os.Executable()))
				first.Env = append(os.Environ(), "REPLICA_URL="+s.url, "REPLICA_HALTS="+point)
				first.Stderr = os.Stderr
				lines := bufio.NewReader(must(first.StdoutPipe()))
				equal(t, first.Start(), nil)
				t.Cleanup(func() { _ = first.Wait() })
				equal(t, must(lines.ReadString('\n')), "halted\n")
				equal(t, first.Process.Signal(halt), nil)

				store := connectStore(s.url)
				t.Cleanup(func() { _ = store.Close() })
				second := newReplicaHost(store, refunding(refundTool(s.open(), nothingMore)))
				t.Cleanup(func() { _ = second.Close(context.Background()) })
				equal(t, must(second.Await(t.Context(), host.SessionFor(startCommand), turnCommand)).Answer, "refunded A1")
				equal(t, s.count("refunds"), 1)

				if halt == syscall.SIGSTOP {
					equal(t, first.Process.Signal(syscall.SIGCONT), nil)
					equal(t, must(lines.ReadString('\n')), "ended\n")
					equal(t, s.count("refunds"), 1)
				}
				s.awaitNone(keptResults)
			})
		}
	}
}

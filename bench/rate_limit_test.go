package bench

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/openai"
)

const modelCallsPerSecond = 100

// limitedModel is a chat server that takes modelCallsPerSecond in each second of the clock, and answers 429 to the rest.
type limitedModel struct {
	allAnswered chan struct{}

	mu                       sync.Mutex
	second                   int64
	inSecond, left, refusals int
}

func (m *limitedModel) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now().Unix(); now != m.second {
		m.second, m.inSecond = now, 0
	}
	if m.inSecond++; m.inSecond > modelCallsPerSecond {
		m.refusals++
		http.Error(w, `{"error":{"message":"too many requests"}}`, http.StatusTooManyRequests)
		return
	}
	fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"done"},"finish_reason":"stop"}]}`+"\n\n")
	if m.left--; m.left == 0 {
		close(m.allAnswered)
	}
}

// BenchmarkAdoptionAtALimitedModel restarts a pool that has 5,000 unfinished turns. Each needs one
// call, so "x-least" is the time until the last is answered, over that which the model's limit sets.
func BenchmarkAdoptionAtALimitedModel(b *testing.B) {
	b.Run("disk", func(b *testing.B) {
		store, err := disk.New(b.TempDir(), disk.Options{})
		check(b, err)
		adoptAtALimitedModel(b, store)
	})
	b.Run("postgres", func(b *testing.B) {
		pool, err := pgxpool.New(b.Context(), pgtest.Start(b).URL())
		check(b, err)
		defer pool.Close()
		store, err := postgres.New(pool, postgres.Options{})
		check(b, err)
		defer store.Close()
		adoptAtALimitedModel(b, store)
	})
}

func adoptAtALimitedModel(b *testing.B, store eventlog.Store) {
	turns := 5000
	if testing.Short() {
		turns = 300
	}
	least := time.Duration(turns) * time.Second / modelCallsPerSecond
	for range b.N {
		sessions, turn := leaveUnfinished(b, store, turns)
		model := &limitedModel{left: turns, allAnswered: make(chan struct{})}
		server := httptest.NewServer(model)
		assistant := agent.Agent{Model: openai.Chat(openai.Config{URL: server.URL, Model: "limited"}), ContextWindow: 100_000}

		began := time.Now()
		h, err := host.New(host.Config{Store: store, Pool: "bench", NewRunner: assistant.New})
		check(b, err)
		select {
		case <-model.allAnswered:
		case <-time.After(10 * least):
			b.Error("some turns never reached the model")
		}
		took := time.Since(began)
		for _, session := range sessions {
			result, err := h.Await(b.Context(), session, turn)
			check(b, err)
			if result.Terminal != event.Completed {
				b.Fatalf("a turn ended %s: %v", result.Terminal, result.Error)
			}
		}
		check(b, h.Close(b.Context()))
		server.Close()
		b.ReportMetric(float64(took)/float64(least), "x-least")
		b.ReportMetric(float64(model.refusals), "refusals")
	}
}

// leaveUnfinished stores sessions of the pool whose host stopped during their turn, which has the same id in each.
func leaveUnfinished(b *testing.B, store eventlog.Store, count int) (sessions []host.ID, turn host.ID) {
	const writers = 50
	hangs := host.StepFunc(func(ctx context.Context, _ *host.Step) (host.Reply, error) {
		<-ctx.Done()
		return host.Reply{}, ctx.Err()
	})
	h, err := host.New(host.Config{Store: store, Pool: "bench", NewRunner: hangs.New, DrainTimeout: -1})
	check(b, err)
	sessions, turn = make([]host.ID, count), host.NewID()
	check(b, runConcurrently(writers, func(first int) error {
		for i := first; i < count; i += writers {
			session, err := h.Start(b.Context(), host.StartOptions{})
			if err != nil {
				return err
			}
			sessions[i] = session.ID()
			if _, err := session.Submit(b.Context(), turn, host.StartTurn{Input: host.Input{Text: "go"}}); err != nil {
				return err
			}
		}
		return nil
	}))
	check(b, h.Close(b.Context()))
	return sessions, turn
}

//go:build unix

package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

const (
	token         = "word "
	tokenInterval = time.Second / 20
)

// speaker is a model that streams a token at each interval, from when it is told to begin. It counts the bytes.
type speaker struct {
	begin chan struct{}
	said  atomic.Int64
}

func (s *speaker) step(ctx context.Context, step *host.Step) (host.Reply, error) {
	step.Say(token)
	select {
	case <-s.begin:
	case <-ctx.Done():
	}
	for ticks := time.Tick(tokenInterval); ; {
		select {
		case <-ticks:
			step.Say(token)
			s.said.Add(int64(len(token)))
		case <-ctx.Done():
			return host.Reply{}, ctx.Err()
		}
	}
}

// inBackground runs follow for each turn until the benchmark ends, which must not end sooner.
func (f fleet) inBackground(turns []startedTurn, follow func(context.Context, startedTurn) error) {
	var followers sync.WaitGroup
	f.Cleanup(followers.Wait)
	for _, turn := range turns {
		followers.Go(func() {
			if err := follow(f.Context(), turn); f.Context().Err() == nil {
				f.Errorf("a follower stopped with %v", err)
			}
		})
	}
}

// acksFor sends a command at each token's interval, for a period, and returns how long each took.
func (f fleet) acksFor(period time.Duration, h *host.Host, session host.ID) (latencies []time.Duration) {
	for end := time.Now().Add(period); time.Now().Before(end); time.Sleep(tokenInterval) {
		took, err := timed(func() error {
			_, err := h.Submit(f.Context(), session, host.NewID(), host.Rename{Name: host.NewID().String()})
			return err
		})
		check(f.B, err)
		latencies = append(latencies, took)
	}
	return latencies
}

// BenchmarkFollowedStreams streams 20 tokens a second in each of many sessions, and follows each from another replica. It
// reports what share of that rate arrives, and the median ack of an unrelated session on that replica, before and meanwhile.
func BenchmarkFollowedStreams(b *testing.B) {
	streams, period := sized(2000, 20), sized(5*time.Second, 300*time.Millisecond)
	onEachStore(b, func(f fleet) {
		model := &speaker{begin: make(chan struct{})}
		cfg := host.Config{NewRunner: host.StepFunc(model.step).New}
		owner, follower := f.replica(cfg), f.replica(cfg)
		turns := f.startTurns(owner, streams, usualPrompt)
		unrelated, err := follower.Create(f.Context(), host.StartOptions{})
		check(f.B, err)
		quietAcks := f.acksFor(period/2, follower, unrelated)

		var heard atomic.Int64
		f.inBackground(turns, func(ctx context.Context, turn startedTurn) error {
			for e, err := range follower.Subscribe(ctx, turn.session, host.Cursor{}) {
				if err != nil {
					return err
				}
				if e.Delta != nil {
					heard.Add(int64(len(e.Delta.Text)))
				}
			}
			return nil
		})
		f.until("each stream's first token has arrived", func() bool { return heard.Load() == int64(streams*len(token)) })
		close(model.begin)
		time.Sleep(period / 5)

		var busyAcks []time.Duration
		began, saidBefore, heardBefore, cpuBefore := time.Now(), model.said.Load(), heard.Load(), f.ownCPU()+f.databaseCPU()
		for f.Loop() {
			busyAcks = append(busyAcks, f.acksFor(period, follower, unrelated)...)
		}
		elapsed := time.Since(began)
		fullRate := float64(streams*len(token)) * float64(elapsed) / float64(tokenInterval)
		f.ReportMetric(100*float64(model.said.Load()-saidBefore)/fullRate, "%said")
		f.ReportMetric(100*float64(heard.Load()-heardBefore)/fullRate, "%arrived")
		f.ReportMetric(100*float64(f.ownCPU()+f.databaseCPU()-cpuBefore)/float64(elapsed), "%core")
		f.ReportMetric(percentile(quietAcks, 50), "quiet-ack-ms")
		f.ReportMetric(percentile(busyAcks, 50), "busy-ack-ms")
	})
}

// BenchmarkParkedAwaits reports what it costs to await many turns that wait for an approval, and whose sessions have unloaded.
func BenchmarkParkedAwaits(b *testing.B) {
	refunds := agent.Agent{
		Model: agenttest.Script(agenttest.Call("refund", `{}`)),
		Tools: []agent.Tool{agent.Func("refund", "Refunds the order.", func(context.Context, struct{}) (string, error) {
			return "", errors.New("nobody approved this")
		})},
	}
	onEachStore(b, func(f fleet) {
		h := f.replica(host.Config{NewRunner: refunds.New, IdleTimeout: 50 * time.Millisecond})
		turns := f.startTurns(h, sized(10_000, 20), usualPrompt)
		f.untilUnloaded(h)
		f.inBackground(turns, func(ctx context.Context, turn startedTurn) error {
			result, err := h.Await(ctx, turn.session, turn.id)
			return errors.Join(err, fmt.Errorf("the result %+v", result))
		})
		time.Sleep(sized(15*time.Second, 100*time.Millisecond)) // Each Await first reads its session.
		runtime.GC()
		f.reportIdleCost()
	})
}

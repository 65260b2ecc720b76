package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/tracing"
)

// BenchmarkTracing reports the turn rate of a host that sends every span over OTLP, as a share of the rate of one
// with no tracer. A turn is two instant model calls and a tool. The two hosts take turns, in rounds of new sessions.
func BenchmarkTracing(b *testing.B) {
	const turnsInSession = 10
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	for _, sessions := range []int{1, 64} {
		b.Run(fmt.Sprint("sessions=", sessions), func(b *testing.B) {
			exporter, err := otlptracehttp.New(b.Context(), otlptracehttp.WithEndpointURL(collector.URL+"/v1/traces"))
			check(b, err)
			tracer := tracing.New(tracing.Config{Exporter: exporter})
			defer func() { _ = tracer.Shutdown(context.Background()) }()
			hosts, took := [2]Frontend{newToolHost(b, nil), newToolHost(b, tracer)}, [2]time.Duration{}
			for b.Loop() {
				for i, frontend := range hosts {
					conversations := make([]func(string) error, sessions)
					for j := range conversations {
						conversations[j], err = frontend.NewConversation()
						check(b, err)
					}
					round, err := timed(func() error {
						return errors.Join(shareTurns(conversations, sessions*turnsInSession), tracer.Flush(b.Context()))
					})
					check(b, err)
					took[i] += round
				}
			}
			b.ReportMetric(float64(b.N*sessions*turnsInSession)/took[0].Seconds(), "untraced-turns/s")
			b.ReportMetric(took[0].Seconds()/took[1].Seconds(), "traced/untraced")
		})
	}
}

func newToolHost(b *testing.B, tracer host.Tracer) Frontend {
	pay := agent.Func("pay", "Pays.", func(context.Context, struct{}) (string, error) { return "paid", nil })
	payer := agent.Agent{Tools: []agent.Tool{pay}, Model: agenttest.Script(agenttest.Call("pay", "{}"), agenttest.Say("done"))}
	store, err := disk.New(b.TempDir(), disk.Options{})
	check(b, err)
	h, err := host.New(host.Config{Store: store, NewRunner: payer.New, Tracer: tracer, Approval: host.Policy{Allow: []string{"pay"}}})
	check(b, err)
	b.Cleanup(func() { check(b, h.Close(context.Background())) })
	return goAPI{h}
}

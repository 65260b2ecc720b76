package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/inspect"
)

// inspectedRunner is a stateRunner that can also answer at once, and call a tool whose result has 10 MiB.
type inspectedRunner struct{ stateRunner }

func (r inspectedRunner) New(context.Context, host.Binding) (host.Runner, error) { return r, nil }

func (r inspectedRunner) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	if step.Number == 1 && step.Input[0].Text == commandText {
		return host.Reply{Answer: commandText}, nil
	}
	return r.stateRunner.Step(ctx, step)
}

func (r inspectedRunner) Act(ctx context.Context, action host.Action) (string, error) {
	if action.Tool == "dump" {
		return strings.Repeat("0123456789", 1<<20), nil
	}
	return r.stateRunner.Act(ctx, action)
}

// fillForInspector stores sessions of one turn, one of that many events, and one with a result of 10 MiB.
// As after an outage, a third of the sessions have failed and a third wait for an approval. One in a hundred has an unknown outcome.
func fillForInspector(b *testing.B, store eventlog.Store, size int) (long, large host.ID) {
	const writers = 16
	ctx := b.Context()
	h, err := host.New(host.Config{
		Store: store, NewRunner: inspectedRunner{}.New, Approval: host.Policy{Allow: []string{"unknown", "dump"}}, Logger: slog.New(slog.DiscardHandler),
	})
	check(b, err)
	// write repeats a prompt until its session has some number of events.
	write := func(tenant int, prompt string, events int) (host.ID, error) {
		session, err := h.Start(ctx, host.StartOptions{Labels: host.Labels{"tenant": fmt.Sprint(tenant)}})
		if err != nil {
			return host.ID{}, err
		}
		for more := true; more && err == nil; more = session.Summary().Seq < event.Seq(events) {
			turn := host.NewID()
			if _, err = session.Submit(ctx, turn, host.StartTurn{Input: host.Input{Text: prompt}}); err == nil && prompt != "approval" {
				_, err = session.Await(ctx, turn)
			}
		}
		return session.ID(), errors.Join(err, session.Release(ctx)) // The drain stores the reply that asks for approval.
	}
	check(b, runConcurrently(writers, func(first int) (err error) {
		for i := first; i < size && err == nil; i += writers {
			prompt := []string{"approval", "failed", commandText}[i%3]
			if i%100 == 0 {
				prompt = "unknown"
			}
			_, err = write(i/100%tenantCount, prompt, 0)
		}
		return err
	}))
	long, err = write(0, commandText, size)
	check(b, err)
	large, err = write(0, "dump", 0)
	check(b, errors.Join(err, h.Close(ctx)))
	return long, large
}

// BenchmarkInspector serves each first page from a host that has loaded nothing, as refold ui does. The size is both
// the number of sessions and the events of the longest. The first request, which reads the disk's catalog, is left out.
func BenchmarkInspector(b *testing.B) {
	stores := []struct {
		name string
		open func(*testing.B) (filled, read eventlog.Store)
	}{
		{"disk", func(b *testing.B) (_, _ eventlog.Store) {
			dir := b.TempDir()
			filled, err := disk.New(dir, disk.Options{FS: new(fixtureFS)})
			check(b, err)
			read, err := disk.New(dir, disk.Options{})
			check(b, err)
			return filled, read
		}},
		{"postgres", func(b *testing.B) (_, _ eventlog.Store) {
			store, err := postgres.Connect(b.Context(), pgtest.Start(b).URL(), postgres.Options{})
			check(b, err)
			b.Cleanup(func() { check(b, store.Close()) })
			return store, store
		}},
	}
	for _, store := range stores {
		for _, size := range sized([]int{10_000, 100_000}, []int{200}) {
			b.Run(fmt.Sprintf("%s/size=%d", store.name, size), func(b *testing.B) {
				filled, read := store.open(b)
				long, large := fillForInspector(b, filled, size)
				measurePages(b, read, "/sessions/"+long.String(), "/sessions/"+large.String())
			})
		}
	}
}

func measurePages(b *testing.B, store eventlog.Store, long, large string) {
	h, err := host.New(host.Config{Store: store, Pool: host.NoPool})
	check(b, err)
	defer func() { check(b, h.Close(b.Context())) }()
	tenant := host.Labels{"tenant": "0"}
	for _, page := range []struct {
		name, path, has string
		labels          host.Labels
	}{
		{"inbox", "/", "needs approval", nil},
		{"inbox-of-tenant", "/", "outcome unknown", tenant},
		{"approvals", "/?kind=approval", "needs approval", nil},
		{"charts", "/activity", "Turns", nil},
		{"list", "/sessions", "Older", nil},
		{"list-of-tenant", "/sessions", "Older", tenant},
		{"list-waiting", "/sessions?status=waiting", "needs approval", nil},
		{"long-session", long, "Earlier", nil},
		{"long-events", long + "/events", "Older", nil},
		{"large-result", large, "the start of 10 MiB", nil},
	} {
		inspector, err := inspect.New(h, inspect.Config{Viewer: func(*http.Request) (inspect.Viewer, error) {
			return inspect.Viewer{Name: "staff", Labels: page.labels, MayAct: true}, nil
		}})
		check(b, err)
		b.Run(page.name, func(b *testing.B) {
			serve := func() {
				response := httptest.NewRecorder()
				inspector.ServeHTTP(response, httptest.NewRequestWithContext(b.Context(), "GET", page.path, nil))
				if response.Code != http.StatusOK || !strings.Contains(response.Body.String(), page.has) {
					b.Fatalf("the page has the status %d, or lacks %q", response.Code, page.has)
				}
			}
			serve()
			b.ReportAllocs()
			for b.Loop() {
				serve()
			}
		})
	}
}

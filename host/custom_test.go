package host_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/host/runner/echo"
)

type refund struct{ Cents int }

var refunded = host.EventType[refund]{Name: "refunded"}

func addRefund(total int, r refund) int { return total + r.Cents }

// A custom event is appended like any command, so a retry adds nothing.
func ExampleFold() {
	ctx := context.Background()
	h := must(host.New(host.Config{Store: ring.New(1 << 20), NewRunner: echo.New}))
	defer h.Close(ctx)
	session := must(h.Start(ctx, host.StartOptions{})).ID()

	for _, order := range []string{"order-1", "order-2", "order-2"} {
		must(h.Submit(ctx, session, host.CommandID(order), refunded.With(refund{Cents: 500})))
	}
	fmt.Println(must(host.Fold(ctx, must(h.View(ctx, session)), refunded, 0, addRefund)))
	// Output: 1000
}

func TestCustomEventsSurviveForksAndExportsAndReachNoModel(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, refunded.With(refund{Cents: 4321}))
		w.turns(s, "hello")
		w.submit(s, refunded.With(refund{Cents: 1}))
		_ = refused[*host.InvalidError](w, w.try(s, host.EventType[func()]{Name: "unstorable"}.With(func() {})))

		fork := must(w.Fork(w.Context(), s.ID(), host.ForkOptions{}))
		var exported bytes.Buffer
		w.ok(archive.Export(w.Context(), &exported, w.view(s)))
		elsewhere := newWorld(w.T, w.TempDir())
		imported := elsewhere.read(must(archive.Import(w.Context(), elsewhere.Host, &exported)))
		for _, view := range []*host.View{w.view(fork), imported} {
			if total := must(host.Fold(w.Context(), view, refunded, 0, addRefund)); total != 4322 {
				w.Errorf("the total is %d", total)
			}
			if context := fmt.Sprint(must(view.Context(w.Context()))); strings.Contains(context, "4321") {
				w.Errorf("the model is shown %s", context)
			}
		}
		asText := host.EventType[string]{Name: "refunded"}
		_ = refused[*host.InvalidError](w, errorOf(host.Fold(w.Context(), imported, asText, "", func(all, one string) string { return all + one })))
	}, echoing)
}

func TestAPinnedStructMayGainAField(t *testing.T) {
	type plan struct{ Tier string }
	type laterPlan struct {
		Tier  string
		Seats int
		Owner struct{ Name string }
	}
	inWorld(t, func(w *world) {
		s := w.startWith(host.Fact[plan]{Plugin: "acme", Name: "plan"}.Options(plan{"gold"}))
		later := host.Fact[laterPlan]{Plugin: "acme", Name: "plan"}
		w.submit(s, host.SetFactsIfUnset{Plugins: later.Options(laterPlan{Tier: "gold"})})
		_ = refused[*host.FactConflict](w, w.try(s, host.SetFactsIfUnset{Plugins: later.Options(laterPlan{Tier: "gold", Seats: 3})}))
		_ = refused[*host.FactConflict](w, w.try(s, host.SetFactsIfUnset{Plugins: later.Options(laterPlan{})}))

		// A map has no fields, so a key that it gains is a change.
		limits := host.Fact[map[string]int]{Plugin: "acme", Name: "limits"}
		w.submit(s, host.SetFactsIfUnset{Plugins: limits.Options(map[string]int{})})
		_ = refused[*host.FactConflict](w, w.try(s, host.SetFactsIfUnset{Plugins: limits.Options(map[string]int{"refunds": 0})}))
	})
}

func TestAFactCannotBeFiledUnderAnotherPlugin(t *testing.T) {
	inWorld(t, func(w *world) {
		region := host.Fact[string]{Plugin: "acme", Name: "region"}
		_ = refused[*host.InvalidError](w, w.try(w.start(), host.SetFactsIfUnset{Plugins: host.PluginOptions{"other": region.Is("eu")}}))
	})
}

func TestLabelsNeverChangeAreInheritedAndAreLimited(t *testing.T) {
	inWorld(t, func(w *world) {
		s := must(w.Start(w.Context(), host.StartOptions{Labels: host.Labels{"tenant": "north"}}))
		south := host.Labels{"tenant": "south"}
		_ = refused[*host.FactConflict](w, w.try(s, host.SetFactsIfUnset{Plugins: south.Options()}))
		_ = refused[*host.FactConflict](w, errorOf(w.Start(w.Context(), host.StartOptions{Parent: s.ID(), Labels: south})))
		if labels := must(w.Fork(w.Context(), s.ID(), host.ForkOptions{})).Summary().Labels(); labels["tenant"] != "north" {
			w.Fatalf("the fork has %v", labels)
		}

		many := host.Labels{}
		for i := range 16 {
			many[strconv.Itoa(i)] = "x"
		}
		must(w.Start(w.Context(), host.StartOptions{Labels: many}))
		_ = refused[*host.InvalidError](w, w.try(s, host.SetFactsIfUnset{Plugins: many.Options()}))
		for _, bad := range []host.Labels{{"": "x"}, {"a=b": "x"}, {"long": strings.Repeat("x", 256)}, {"key": "\xff"}} {
			_ = refused[*host.InvalidError](w, errorOf(w.Start(w.Context(), host.StartOptions{Labels: bad})))
		}
	})
}

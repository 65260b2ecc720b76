package host_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func withoutRunner(s *setup) { s.NewRunner = nil }

// wantFoundAndCounted also checks that a count agrees with the list.
func (w *world) wantFoundAndCounted(query host.Query, want ...*host.Session) {
	w.Helper()
	w.wantFound(query, want...)
	if count := must(w.Count(w.Context(), query)); count != len(want) {
		w.Fatalf("%+v counts %d sessions, want %d", query, count, len(want))
	}
}

func (w *world) wantPhase(s *host.Session, want host.Phase) {
	w.Helper()
	if got := must(w.View(w.Context(), s.ID())).Phase; got != want {
		w.Fatalf("the session is %s, want %s", got, want)
	}
	w.wantFoundAndCounted(host.Query{Phase: want, ShortID: s.ID().String()}, s)
}

func TestFindByPhaseAndWait(t *testing.T) {
	onBothProfiles(t, func(w *world) {
		idle, asking, running := w.startLabelled(nil, host.ID{}), w.startLabelled(nil, host.ID{}), w.startLabelled(nil, host.ID{})
		w.submit(asking, say("refund me"))
		w.reply("", "refund")
		w.submit(running, say("where is it"))
		time.Sleep(2 * time.Minute)

		hosts := []*world{w}
		if w.Durable() {
			hosts = append(hosts, w.beside(withoutRunner))
		}
		for _, h := range hosts {
			h.wantFoundAndCounted(host.Query{Phase: host.PhaseIdle}, idle)
			h.wantFoundAndCounted(host.Query{Phase: host.PhaseRunning}, running)
			h.wantFoundAndCounted(host.Query{Phase: host.PhaseWaiting}, asking)
			h.wantFoundAndCounted(host.Query{WaitsFor: host.ForApproval}, asking)
			h.wantFoundAndCounted(host.Query{WaitsFor: host.ForTimer})
			h.wantFoundAndCounted(host.Query{Phase: host.PhaseFailed})
			h.wantFoundAndCounted(host.Query{Phase: host.PhaseStranded})
		}
		_ = refused[*host.InvalidError](w, errorOf(w.Find(w.Context(), host.Query{Phase: "busy"})))
	})
}

func TestWorkIsStrandedAfterAMinuteWithNoHost(t *testing.T) {
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("refund me"))
		w.reply("", "refund")
		time.Sleep(time.Hour)
		operator := w.restarted(withoutRunner)
		operator.wantPhase(s, host.PhaseWaiting)

		approval := operator.read(s.ID()).WaitingFor.ID
		must(operator.Submit(w.Context(), s.ID(), host.NewID(), host.DecideApproval{Approval: approval, Choice: host.AllowOnce}))
		time.Sleep(time.Minute - time.Second)
		operator.wantPhase(s, host.PhaseRunning)
		operator.wantFoundAndCounted(host.Query{Phase: host.PhaseStranded})
		time.Sleep(time.Second)
		operator.wantPhase(s, host.PhaseStranded)
		operator.wantFoundAndCounted(host.Query{Phase: host.PhaseRunning})

		w.beside()
		operator.wantPhase(s, host.PhaseRunning)
	})
}

func TestACrashThatNoHostHasLoggedIsFound(t *testing.T) {
	inWorld(t, func(w *world) {
		var crashed []*host.Session
		for range 3 {
			s := w.startLabelled(nil, host.ID{})
			w.submit(s, say("refund me"))
			w.reply("", "refund")
			crashed = append(crashed, s)
		}
		time.Sleep(time.Minute)
		w = w.killed()
		w.resume(crashed[1].ID()) // Only this one's row is now right.
		newestFirst := []*host.Session{crashed[1], crashed[2], crashed[0]}
		w.wantFoundAndCounted(host.Query{Phase: host.PhaseFailed}, newestFirst...)
		w.wantFoundAndCounted(host.Query{Unknown: true}, newestFirst...)
		w.wantFoundAndCounted(host.Query{Phase: host.PhaseStranded})
		w.wantFoundAndCounted(host.Query{Phase: host.PhaseRunning})

		first := w.find(host.Query{Unknown: true, Limit: 2})
		w.wantFound(host.Query{Unknown: true, Limit: 2, After: first.Next}, crashed[0])
	}, ending, policy(host.AllowAll, host.AllowAll))
}

// spend runs a turn whose one model call counts output tokens.
func (w *world) spend(s *host.Session, model string, tokens int64) {
	w.Helper()
	w.submit(s, say("hello"))
	if !offer(w, w.puppet.replies, host.Reply{Answer: "hello", Model: model, Usage: &event.Usage{Output: tokens}}) {
		w.Fatal("the model is not being called")
	}
}

func (w *world) wantUsage(query host.UsageQuery, want map[string]int64) {
	w.Helper()
	report := must(w.Usage(w.Context(), query))
	got := map[string]int64{}
	for _, row := range report.Rows {
		got[row.Value+"/"+row.Model] += row.Usage.Output
	}
	if diff := cmp.Diff(want, got); diff != "" || len(report.Unreadable) > 0 {
		w.Fatal(diff, report.Unreadable)
	}
}

func TestUsageCountsEachModelCallOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		north, south := w.startLabelled(host.Labels{"tenant": "north"}, host.ID{}), w.startLabelled(host.Labels{"tenant": "south"}, host.ID{})
		w.spend(north, "small", 1)
		w.spend(south, "small", 10)
		time.Sleep(time.Hour)
		since := time.Now()
		w.spend(north, "large", 100)
		w.spend(must(w.Fork(w.Context(), north.ID(), host.ForkOptions{})), "large", 1000)

		w.submit(south, say("delegate"))
		offer(w, w.puppet.replies, host.Reply{Calls: []event.Call{{Tool: "helper", Child: "helper", Args: `{"prompt":"help"}`}}})
		offer(w, w.puppet.replies, host.Reply{Answer: "helped", Model: "large", Usage: &event.Usage{Output: 10_000}})
		w.reply("done")

		w.wantUsage(host.UsageQuery{By: "tenant"}, map[string]int64{"north/small": 1, "north/large": 1100, "south/small": 10, "south/large": 10_000})
		w.wantUsage(host.UsageQuery{Since: since}, map[string]int64{"/large": 11_100})
		w.wantUsage(host.UsageQuery{Labels: host.Labels{"tenant": "south"}}, map[string]int64{"/small": 10, "/large": 10_000})

		w.spend(south, "small", 100_000)
		w = w.restarted()
		must(w.Prune(w.Context(), south.ID(), host.PruneOptions{KeepTurns: 1}))
		w.wantUsage(host.UsageQuery{Labels: host.Labels{"tenant": "south"}}, map[string]int64{"/": 10, "/small": 100_000, "/large": 10_000})
	}, policy(host.AllowAll, host.AllowAll))
}

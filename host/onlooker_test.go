package host_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
	"github.com/refold/refold/host/runner/echo"
)

func greeter(t *testing.T) *agenttest.Host {
	return agenttest.NewHost(t, host.Config{NewRunner: agent.Agent{Model: agenttest.Script(agenttest.Say("hello"))}.New, Pool: host.NoPool})
}

func TestSpectatingLoadsNoSessionThatSubscribingWould(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := greeter(t)
		session := h.NewSession(nil)
		h.CrashAt(agenttest.BeforeModel())
		h.Prompt(session, "hi")
		h.AwaitCrash()
		h.Restart()
		crashed, _ := h.View(t.Context(), session)

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		seen := 0
		for _, err := range h.Spectate(ctx, session, host.Cursor{}) {
			if err == nil {
				seen++
			}
		}
		if now, _ := h.View(t.Context(), session); seen == 0 || now.Seq != crashed.Seq {
			t.Fatalf("a spectator saw %d events, and the log went from %d to %d", seen, crashed.Seq, now.Seq)
		}
		for e, err := range h.Subscribe(t.Context(), session, crashed.Cursor) {
			if err != nil {
				t.Fatal(err)
			}
			if _, ended := e.Fact.(*host.TurnEnded); ended {
				break
			}
		}
	})
}

func TestAHostWithNoRunnerForksOnceByID(t *testing.T) {
	h := greeter(t)
	session := h.NewSession(host.Labels{"tenant": "north"})
	h.Result(session, h.Prompt(session, "hi"))
	store, _ := disk.New(h.Dir(), disk.Options{})
	operator, _ := host.New(host.Config{Store: store, Pool: host.NoPool})
	defer operator.Close(t.Context())

	options := host.ForkOptions{OpenOptions: host.OpenOptions{Command: host.NewID()}}
	for range 2 {
		fork, err := operator.CreateFork(t.Context(), session, options)
		if err != nil || fork != host.SessionFor(options.Command) {
			t.Fatalf("the fork is %s: %v", fork, err)
		}
		if result := h.Result(fork, h.Prompt(fork, "again")); result.Answer != "hello" {
			t.Errorf("the fork answered %q", result.Answer)
		}
	}
	if count, _ := h.Count(t.Context(), host.Query{Labels: host.Labels{"tenant": "north"}}); count != 2 {
		t.Errorf("there are %d sessions", count)
	}
}

func TestOldestFirstPagesThroughTheSameSessionsInReverse(t *testing.T) {
	synctest.Test(t, testOldestFirst)
}

func testOldestFirst(t *testing.T) {
	h, _ := host.New(host.Config{Store: ring.New(256 << 20), NewRunner: echo.New, IdleTimeout: -1})
	defer h.Close(t.Context())
	for i := range 1100 {
		// The oldest are days apart, many then share one millisecond, and the rest are a second apart.
		switch {
		case i < 30:
			time.Sleep(48 * time.Hour)
		case i > 500:
			time.Sleep(time.Second)
		}
		if _, err := h.Start(t.Context(), host.StartOptions{}); err != nil {
			t.Fatal(err)
		}
	}
	if count, err := h.CountUpTo(t.Context(), host.Query{UpdatedBefore: time.Now().Add(time.Second)}, 700); count != 700 {
		t.Errorf("a count up to 700 is %d: %v", count, err)
	}
	list := func(query host.Query) (ids []host.ID) {
		for {
			page, err := h.Find(t.Context(), query)
			if err != nil {
				t.Fatal(err)
			}
			for _, s := range page.Sessions {
				ids = append(ids, s.Session)
			}
			if query.After = page.Next; page.Next == "" {
				return ids
			}
		}
	}
	want := list(host.Query{})
	if len(want) != 1100 {
		t.Fatalf("there are %d sessions", len(want))
	}
	slices.Reverse(want)
	for _, limit := range []int{0, 300, 600} {
		if got := list(host.Query{OldestFirst: true, Limit: limit}); !slices.Equal(got, want) {
			t.Errorf("pages of %d give %d sessions, which are not the %d in reverse", limit, len(got), len(want))
		}
	}
}

func TestUsageOfTooManySessionsCoversAShorterTime(t *testing.T) {
	h := greeter(t)
	var began []time.Time
	for range 3 {
		h.Advance(time.Hour)
		began = append(began, h.Now())
		session := h.NewSession(nil)
		h.Result(session, h.Prompt(session, "hi"))
	}
	report, err := h.Usage(t.Context(), host.UsageQuery{MaxSessions: 2})
	if err != nil || report.Turns[host.TurnGroup{Terminal: host.Completed}] != 2 || !report.Since.After(began[0]) || report.Since.After(began[1]) {
		t.Errorf("the report is %+v: %v", report, err)
	}
}

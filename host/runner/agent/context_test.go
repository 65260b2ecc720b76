package agent_test

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

var factPattern = regexp.MustCompile(`FACT\d+`)

// smallModel has a real window. Its summaries hold the facts of their request, and nothing else.
type smallModel struct {
	window    atomic.Int64
	overflows atomic.Int64
	density   int64           // its tokens for four bytes
	reports   bool            // its endpoint reports the window
	names     bool            // its overflow names the window
	reply     agenttest.Model // default: "noted"
	summary   agenttest.Model
}

func newSmallModel(window int64) *smallModel {
	m := &smallModel{density: 1}
	m.window.Store(window)
	m.reply = func(agenttest.Conversation) agenttest.Reply { return agenttest.Say("noted") }
	m.summary = func(c agenttest.Conversation) agenttest.Reply {
		return agenttest.Say("Facts: " + strings.Join(factPattern.FindAllString(c.Prompt, -1), " "))
	}
	return m
}

func (m *smallModel) Info() agent.ModelInfo { return agent.ModelInfo{API: "test", Name: "small"} }

func (m *smallModel) ContextWindow(context.Context, string) int64 {
	if m.reports {
		return m.window.Load()
	}
	return 0
}

func (m *smallModel) Generate(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
	tokens := agenttest.Tokens(request) * m.density
	if tokens > m.window.Load() {
		m.overflows.Add(1)
		failure := &agent.ModelError{Class: agent.Overflow, Message: "too long"}
		if m.names {
			failure.Window = m.window.Load()
		}
		return agent.Response{}, failure
	}
	model := m.reply
	if request.Summary {
		model = m.summary
	}
	response, err := model.Generate(ctx, request, stream)
	response.Usage = &event.Usage{Input: tokens, Output: 5}
	return response, err
}

func words(bytes int) string { return strings.Repeat("word ", bytes/5) }

func facts(n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint("FACT", i))
	}
	return all
}

func factsIn(request *agent.Request) []string {
	return slices.Compact(factPattern.FindAllString(asJSON(request.Messages), -1))
}

func TestALongSessionPassesThroughASmallWindow(t *testing.T) {
	const window, turns = 8000, 40
	for name, c := range map[string]struct {
		stated, density, mostOverflows int64
		reports, names                 bool
	}{
		"stated":            {stated: window, density: 1},
		"reported":          {reports: true, density: 1},
		"reported, dense":   {reports: true, density: 4},
		"named in an error": {names: true, density: 1, mostOverflows: 1},
		"guessed":           {density: 1, mostOverflows: 1},
		"guessed, dense":    {density: 3, mostOverflows: 2},
		"stated too large":  {stated: 100 * window, density: 1, mostOverflows: turns},
	} {
		t.Run(name, func(t *testing.T) {
			model := newSmallModel(window)
			model.density, model.reports, model.names = c.density, c.reports, c.names
			w := open(t, agent.Agent{Model: model, ContextWindow: c.stated})
			for _, fact := range facts(turns) {
				prompt := words(3000/int(c.density)) + fact
				w.completes(prompt)
				messages := w.lastRequest().Messages
				equal(t, messages[len(messages)-1].Text, prompt)
			}
			equal(t, factsIn(w.lastRequest()), facts(turns))
			if overflows := model.overflows.Load(); overflows > c.mostOverflows {
				t.Errorf("%d requests overflowed, want at most %d", overflows, c.mostOverflows)
			}
			if compactions := len(w.items(event.Compaction)); compactions < 3 || compactions > 7 {
				t.Errorf("%d compactions, want about 5", compactions)
			}
			for _, request := range w.requests() {
				equal(t, len(request.Tools) == 0, request.Summary)
			}
		})
	}
}

func TestOneTurnOutgrowsTheWindowAndKeepsItsPrompt(t *testing.T) {
	const calls = 30
	var made atomic.Int64
	read := agent.Func("read", "", func(context.Context, struct{}) (string, error) {
		return fmt.Sprint(words(2000), "FACT", made.Add(1)-1), nil
	})
	model := newSmallModel(4000)
	model.reply = func(agenttest.Conversation) agenttest.Reply {
		if made.Load() < calls {
			return agenttest.Call("read", "{}")
		}
		return agenttest.Say("done")
	}
	w := open(t, agent.Agent{Model: model, Tools: []agent.Tool{read}, ContextWindow: 4000})
	w.completes("read them all")
	equal(t, model.overflows.Load(), 0)
	equal(t, factsIn(w.lastRequest()), facts(calls))
	equal(t, w.lastRequest().Messages[2].Text, "read them all")
}

func TestAContextThatNoLongerFitsIsSummarisedInPieces(t *testing.T) {
	model := newSmallModel(1 << 30)
	w := open(t, agent.Agent{Model: model})
	for _, fact := range facts(12) {
		w.completes(words(9000) + fact)
	}
	model.window.Store(1500) // less than one message
	equal(t, w.compact().Status, event.Completed)
	w.completes("carry on")
	equal(t, factsIn(w.lastRequest()), facts(12))
}

func TestASummaryThatIsTooLongStillFits(t *testing.T) {
	model := newSmallModel(4000)
	model.summary = func(c agenttest.Conversation) agenttest.Reply { return agenttest.Say(c.Prompt + c.Prompt) }
	w := open(t, agent.Agent{Model: model, ContextWindow: 4000})
	for range 12 {
		w.completes(words(3000))
	}
	equal(t, model.overflows.Load(), 0)
}

func TestAFailedSummaryLosesNothing(t *testing.T) {
	for _, class := range []agent.ErrorClass{agent.Permanent, agent.OutputCut, agent.Overflow} {
		model := newSmallModel(4000)
		var mended atomic.Bool
		working := model.summary
		model.summary = func(c agenttest.Conversation) agenttest.Reply {
			if mended.Load() {
				return working(c)
			}
			reply := agenttest.Fail(class, "no summary today")
			reply.Text = "half a summ"
			return reply
		}
		w := open(t, agent.Agent{Model: model, ContextWindow: 4000})
		w.completes(words(7000) + "FACT0")
		w.completes(words(7000) + "FACT1") // past four fifths, and still within the window
		failure := w.fails(words(7000) + "FACT2")
		equal(t, failure.Kind, event.ModelError)
		contains(t, failure.Message, "no summary today")

		mended.Store(true)
		w.completes("FACT3")
		equal(t, factsIn(w.lastRequest()), facts(4))
	}
}

func TestAPromptThatCannotFitFailsOnlyItsOwnTurn(t *testing.T) {
	for _, stated := range []int64{0, 4000} {
		model := newSmallModel(4000)
		w := open(t, agent.Agent{Model: model, ContextWindow: stated})
		w.completes("FACT0")
		equal(t, w.fails(words(200_000)).Kind, event.ContextOverflow)
		equal(t, w.items(event.Compaction), nil)
		equal(t, w.fails(words(17_000)).Kind, event.ContextOverflow)
		w.completes("FACT1")
		equal(t, factsIn(w.lastRequest()), facts(2))
		lacks(t, asJSON(w.lastRequest()), "word word")
		if stated > 0 {
			equal(t, model.overflows.Load(), 0) // a server that cuts requests silently must not get one
		}
	}
}

func TestToolsThatNearlyFillTheWindowDoNotCauseASummaryAtEachStep(t *testing.T) {
	w := open(t, agent.Agent{Model: newSmallModel(4000), Instructions: words(12_600), ContextWindow: 4000})
	for range 5 {
		w.completes("hello")
	}
	equal(t, w.items(event.Compaction), nil)
}

func TestAnAnswerThatRunsOutOfWindowIsGivenRoom(t *testing.T) {
	cut := agenttest.Fail(agent.OutputCut, "cut")
	cut.Text, cut.Usage = "half", &event.Usage{Input: 2500, Output: 1500}
	w := open(t, agent.Agent{Model: inOrder(agenttest.Say("noted"), cut, agenttest.Say("the summary")), ContextWindow: 4000})
	w.completes(words(9000))
	w.completes("write a lot")
	equal(t, w.items(event.AgentMessage), []string{"completed: noted", "failed: half", "completed: done"})
	equal(t, w.items(event.Compaction), []string{"completed: the summary"})
}

func TestAHugeResultIsCappedForTheModelAndWholeInTheLog(t *testing.T) {
	output := "the start " + strings.Repeat("é€", 100_000) + " the needle " + strings.Repeat("€é", 100_000) + " the end"
	read := agent.Func("read", "", func(context.Context, struct{}) (string, error) { return output, nil })
	for window, limit := range map[int64]int{0: 64 << 10, 1_000_000: 64 << 10, 8000: 8000} {
		w := open(t, agent.Agent{Model: inOrder(agenttest.Call("read", "{}")), Tools: []agent.Tool{read}, ContextWindow: window})
		w.completes("read")
		shown := w.lastRequest().Messages[1].Results[0].Output
		if len(shown) > limit || len(shown) < limit/2 || !utf8.ValidString(shown) {
			t.Errorf("a window of %d was shown %d bytes, want valid text of nearly %d", window, len(shown), limit)
		}
		contains(t, shown, "the start", "the end", fmt.Sprint(len(output), " bytes are left out"))
		lacks(t, shown, "the needle")
		equal(t, w.items(event.ToolCall)[0] == "completed: "+output, true)

		w.completes("again")
		equal(t, w.lastRequest().Messages[1].Results[0].Output, shown)
	}
}

package agent_test

import (
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

// refusing returns a model that refuses any request with "FLAGGED" in it, and otherwise calls "fetch" if it is asked to.
func refusing(class agent.ErrorClass) agenttest.Model {
	return func(c agenttest.Conversation) agenttest.Reply {
		switch {
		case strings.Contains(asJSON(c.Messages), "FLAGGED"):
			return agenttest.Fail(class, "no")
		case strings.Contains(c.Prompt, "fetch") && c.Replies == 0:
			return agenttest.Call("fetch", `{}`)
		}
		return agenttest.Say("fine")
	}
}

func TestWhatIsRefusedEndsOnlyItsOwnTurn(t *testing.T) {
	for _, class := range []agent.ErrorClass{agent.Filtered, agent.Refused} {
		for _, prompt := range []string{"FLAGGED", "fetch it"} {
			w := open(t, agent.Agent{Model: refusing(class), Tools: []agent.Tool{constant("fetch", "FLAGGED")}})
			w.completes("remember plum")
			failure := w.fails(prompt)
			sent := len(w.requests())
			w.completes("two and two?")
			contains(t, asJSON(w.lastRequest()), "remember plum", "was left out", "two and two?")
			if prompt == "fetch it" {
				contains(t, asJSON(w.lastRequest()), "fetch it", `"tool":"fetch"`, `"status":"completed"`)
			}

			// A refusal that names its cause is believed. For any other, the next turn finds out.
			if class == agent.Filtered {
				contains(t, failure.Message, "left out from now on")
				equal(t, len(w.requests()), sent+1)
			} else {
				contains(t, asJSON(all[*event.RetryScheduled](w)), "left unanswered is left out")
				equal(t, len(w.requests()), sent+2)
			}
			sent = len(w.requests())
			w.completes("again")
			equal(t, len(w.requests()), sent+1)
		}
	}
}

func TestTheModelsOwnWordsAreLeftOutIfNothingElseHelps(t *testing.T) {
	for _, class := range []agent.ErrorClass{agent.Filtered, agent.Refused} {
		for _, prompt := range []string{"say it", "call with it", "summarise it"} {
			w := open(t, agent.Agent{Tools: []agent.Tool{constant("fetch", "harmless")}, Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
				switch {
				case c.Summary, c.Prompt == "say it":
					return signed("FLAGGED")
				case c.Prompt == "call with it" && c.Replies == 0:
					return agenttest.Call("fetch", `{"what":"FLAGGED"}`)
				}
				return refusing(class)(c)
			})})
			w.completes("remember plum")
			w.end(w.begin(prompt))
			if prompt == "summarise it" {
				w.compact()
			}
			w.end(w.begin("hello"))
			w.completes("two and two?")
			sent := len(w.requests())
			w.completes("again")
			equal(t, len(w.requests()), sent+1)
			equal(t, strings.Contains(asJSON(w.lastRequest()), "remember plum"), prompt != "summarise it")
			contains(t, asJSON(all[*event.RetryScheduled](w)), "replies or the summary that may be the cause are left out")
		}
	}
}

func TestAFilterThatTurnsAgainstOldTextEndsTwoTurns(t *testing.T) {
	model := agenttest.Script(agenttest.Say("fine"))
	w := open(t, agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply { return model(c) })})
	w.completes("FLAGGED")
	w.completes("hello")
	model = refusing(agent.Filtered)
	w.end(w.begin("one"))
	w.end(w.begin("two"))
	w.completes("three")
}

// echoingSummaries returns a model whose summaries list the fruit that they were shown, and which refuses what refuses says.
func echoingSummaries(refuses func(request string) bool) agenttest.Model {
	return func(c agenttest.Conversation) agenttest.Reply {
		request := asJSON(c.Messages)
		if refuses(request) {
			return agenttest.Fail(agent.Refused, "no")
		}
		if !c.Summary {
			return agenttest.Say("fine")
		}
		shown := slices.DeleteFunc([]string{"plum", "pear"}, func(fruit string) bool { return !strings.Contains(request, fruit) })
		return agenttest.Say("Fruit: " + strings.Join(shown, ", "))
	}
}

func TestOldTextThatIsRefusedWithNoKnownCauseIsFoundAndLeftOut(t *testing.T) {
	for _, fillerWords := range []int{1, 2000} {
		var isStrict atomic.Bool
		w := open(t, agent.Agent{Model: echoingSummaries(func(request string) bool { return isStrict.Load() && strings.Contains(request, "FLAGGED") })})
		filler := strings.Repeat("word ", fillerWords)
		for _, prompt := range []string{"plum", filler, "FLAGGED", filler, "pear"} {
			w.completes(prompt)
		}
		isStrict.Store(true)
		isShort := fillerWords == 1
		if isShort {
			equal(t, w.fails("one").Message, "no") // A short conversation is not summarised on the first suspicion.
		}
		w.completes("two")
		contains(t, asJSON(w.items(event.Compaction)), "A part of the conversation was left out")
		if !isShort {
			contains(t, asJSON(w.lastRequest()), "plum", "pear")
		}
		sent := len(w.requests())
		w.completes("three")
		equal(t, len(w.requests()), sent+1)
	}
}

func TestAServerThatRefusesEverythingCostsNoHistory(t *testing.T) {
	var isBroken atomic.Bool
	w := open(t, agent.Agent{Model: echoingSummaries(func(string) bool { return isBroken.Load() })})
	w.completes("plum " + strings.Repeat("word ", 2000))
	isBroken.Store(true)
	for _, prompt := range []string{"one", "two", "three"} {
		equal(t, w.fails(prompt).Message, "no")
	}
	isBroken.Store(false)
	w.completes("four")
	contains(t, asJSON(w.lastRequest()), "plum word word", "one", "two", "three")
}

func TestASummaryDoesWithoutWhatIsRefused(t *testing.T) {
	w := open(t, agent.Agent{Model: refusing(agent.Refused)})
	w.completes("remember plum")
	w.end(w.begin("FLAGGED"))
	equal(t, w.compact().Text, "fine")
	contains(t, asJSON(w.lastRequest()), "remember plum")
}

func TestAPromptThatIsRefusedOnlyAfterACallIsFoundByTheNextTurn(t *testing.T) {
	lenientAtFirst := agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if len(c.Messages) == 1 {
			return agenttest.Call("fetch", `{}`)
		}
		return refusing(agent.Filtered)(c)
	})
	w := open(t, agent.Agent{Model: lenientAtFirst, Tools: []agent.Tool{constant("fetch", "harmless")}})
	equal(t, w.fails("FLAGGED").Kind, event.ModelError)
	equal(t, w.completes("two and two?"), "fine")
}

func TestAFailedTurnThatWasNotAtFaultStays(t *testing.T) {
	w := open(t, agent.Agent{Model: inOrder(agenttest.Fail(agent.Permanent, "no credit"), agenttest.Say("one"), agenttest.Fail(agent.Refused, "no"))})
	equal(t, w.fails("remember plum").Kind, event.ModelError)
	w.completes("hello")
	equal(t, w.fails("something else").Kind, event.ModelError) // The first prompt has been accepted since, so it is no suspect.
	equal(t, len(w.requests()), 3)
	w.completes("again")
	contains(t, asJSON(w.lastRequest()), "remember plum", "something else")
}

func TestAnOverflowInUnknownWordsGetsOneTryWithASummary(t *testing.T) {
	limit := int64(5000)
	w := open(t, agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if agenttest.Tokens(c.Request) > limit {
			return agenttest.Fail(agent.Refused, "E_BIG")
		}
		return agenttest.Say("noted")
	})})
	for range 6 {
		w.completes(strings.Repeat("word ", 1200))
	}
	equal(t, w.items(event.Compaction), []string{"completed: noted"})

	limit = 0
	equal(t, w.fails("hello").Message, "E_BIG")
	equal(t, len(w.items(event.Compaction)), 2)
}

func TestAToolThatIsRefusedIsLeftOutAndNamed(t *testing.T) {
	w := open(t, agent.Agent{Tools: []agent.Tool{constant("odd", ""), constant("plain", "")}, Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
		if slices.Contains(toolNames(c.Request), "odd") {
			return agenttest.Reply{Err: &agent.ModelError{Class: agent.ToolsRefused, Message: "bad schema", Tools: []string{"odd"}}}
		}
		return agenttest.Say("fine")
	})})
	w.completes("one")
	w.completes("two")
	equal(t, len(w.requests()), 3)
	equal(t, toolNames(w.lastRequest()), []string{"plain", "ask_user"})
	contains(t, all[*event.RetryScheduled](w)[0].Reason, "left out", "odd")
}

func TestAnAgentWarnsThroughItsHostsLogger(t *testing.T) {
	var logged strings.Builder
	a := agent.Agent{Tools: []agent.Tool{constant("odd", "")}, Model: inOrder(agenttest.Fail(agent.ToolsUnsupported, "no"))}
	h := agenttest.NewHost(t, host.Config{NewRunner: a.New, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	session := h.NewSession(nil)
	h.Result(session, h.Prompt(session, "go"))
	contains(t, logged.String(), "the model takes no tools", session.String())
}

func TestAnEmptyReplyAfterAResultCompletesTheTurn(t *testing.T) {
	call := agenttest.Call("send", `{}`)
	call.Text = "Sending."
	w := open(t, agent.Agent{Model: agenttest.Script(call, agenttest.Reply{}), Tools: []agent.Tool{constant("send", "sent")}})
	equal(t, w.completes("send it"), "Sending.")
	w.completes("and again")
	equal(t, len(w.requests()), 4)
}

func TestACutAnswerCanBeContinued(t *testing.T) {
	cutCall := agenttest.Fail(agent.OutputCut, "cut")
	cutText := cutCall
	cutText.Text = "one, two,"
	w := open(t, agent.Agent{Model: inOrder(cutText, cutCall), MaxOutputTokens: 9})
	result := w.end(w.begin("count"))
	equal(t, []string{result.Answer, string(result.Error.Stop)}, []string{"one, two,", "outputLimit"})
	equal(t, w.fails("go on").Kind, event.ModelError)
	equal(t, w.lastRequest().Messages[1].Text, "one, two,")
	equal(t, w.lastRequest().Generation.MaxTokens, 9)
	w.completes("try again")
	contains(t, asJSON(w.lastRequest()), "reached its token limit")
}

package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

func TestABrokenStreamIsRetriedAndNeverShownToTheModel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broken := agenttest.Fail(agent.Transient, "cut")
		broken.Text, broken.Usage = "half", &event.Usage{Input: 100}
		whole := agenttest.Say("whole")
		whole.Usage = &event.Usage{Input: 100, Output: 1}
		w := open(t, agent.Agent{Model: inOrder(broken, whole)})
		equal(t, w.end(w.begin("go")).Usage, &event.Usage{Input: 200, Output: 1})
		equal(t, all[*event.ContextMeasured](w)[0].Context.Used, 101)
		equal(t, w.items(event.AgentMessage), []string{"failed: half", "completed: whole"})
		w.completes("again")
		lacks(t, asJSON(w.lastRequest()), "half")
	})
}

func TestAFailureThatMayPassIsLeftToTheSessionsWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := agenttest.Reply{Err: &agent.ModelError{Class: agent.Transient, Message: "busy", Status: http.StatusServiceUnavailable}}
		w := open(t, agent.Agent{Model: inOrder(append([]agenttest.Reply{limited(5 * time.Minute)}, slices.Repeat([]agenttest.Reply{down}, 10)...)...)})
		equal(t, w.completes("go"), "done")
		retries := all[*event.RetryScheduled](w)
		equal(t, len(retries), 11)
		equal(t, []int{int(retries[0].DelayMs), retries[0].HTTPStatus, retries[1].HTTPStatus}, []int{300_000, 429, 503})

		w = open(t, agent.Agent{Model: agenttest.Script(down)})
		began := time.Now()
		failure := w.fails("go")
		contains(t, failure.Message, "attempts, busy")
		equal(t, failure.Retryable, true)
		equal(t, time.Since(began), 15*time.Minute)
	})
}

func TestASteerJoinsTheNextAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := open(t, agent.Agent{Model: inOrder(agenttest.Fail(agent.Transient, "busy"))})
		turn := w.begin("go")
		await[*event.RetryScheduled](w)
		w.do(host.Steer{Turn: turn, Input: host.Input{Text: "in French"}})
		equal(t, w.end(turn).Terminal, event.Completed)
		equal(t, len(w.requests()), 2)
		contains(t, asJSON(w.lastRequest()), "in French")
	})
}

func TestAMessageThatHasEndedIsNotPartOfTheAnswer(t *testing.T) {
	model := modelFunc{info: agent.ModelInfo{Name: "phases"}}
	model.generate = func(_ context.Context, _ *agent.Request, stream agent.Stream) (agent.Response, error) {
		stream.Text("Checking.")
		stream.EndMessage()
		stream.Text("Four.")
		return agent.Response{}, nil
	}
	w := open(t, agent.Agent{Model: model})
	equal(t, w.completes("two and two?"), "Four.")
	equal(t, w.items(event.AgentMessage), []string{"completed: Checking.", "completed: Four."})
}

func TestAnEmptyReplyIsRetriedAndThenFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		empty := []agenttest.Reply{{}, {Text: " \n"}, {Reasoning: "hmm"}, {}}
		w := open(t, agent.Agent{Model: inOrder(slices.Concat(empty, empty[:3])...)})
		equal(t, w.fails("go").Message, "after 4 attempts, the model gave an empty reply")
		equal(t, w.completes("again"), "done")
	})
}

func TestOnlySilenceIsAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model := modelFunc{info: agent.ModelInfo{Name: "slow"}}
		model.generate = func(ctx context.Context, request *agent.Request, stream agent.Stream) (agent.Response, error) {
			for _, signal := range []func(){stream.Progress, func() { stream.Reasoning("hm") }, func() { stream.Text("half") }, stream.Progress} {
				time.Sleep(4 * time.Minute)
				signal()
			}
			if len(request.Messages) > 1 {
				<-ctx.Done()
			}
			return agent.Response{}, ctx.Err()
		}
		w := open(t, agent.Agent{Model: model})
		equal(t, w.completes("slowly"), "half")
		contains(t, w.fails("stall").Message, "the model endpoint sent nothing for 5m0s")
	})
}

func TestAStreamThatIsKeptAliveGetsAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		thinksFor := 59
		model := modelFunc{info: agent.ModelInfo{Name: "thoughtful"}}
		model.generate = func(ctx context.Context, _ *agent.Request, stream agent.Stream) (agent.Response, error) {
			for minute := 0; minute < thinksFor && ctx.Err() == nil; minute++ {
				time.Sleep(time.Minute)
				stream.KeepAlive()
			}
			stream.Text("at last")
			return agent.Response{}, ctx.Err()
		}
		w := open(t, agent.Agent{Model: model})
		equal(t, w.completes("think"), "at last")
		thinksFor = 70
		contains(t, w.fails("think on").Message, "only keep-alives for 1h0m0s")
	})
}

func TestALastingFailureIsNotRetried(t *testing.T) {
	failure := func(class agent.ErrorClass) error { return &agent.ModelError{Class: class, Message: "the cause"} }
	for err, want := range map[error]event.TurnError{
		errors.New("the cause"):      {Kind: event.ModelError},
		failure(agent.Unauthorized):  {Kind: event.AuthRequired},
		failure(agent.Misconfigured): {Kind: event.ConfigError},
		failure(agent.Refused):       {Kind: event.ModelError},
		failure(agent.OutputCut):     {Kind: event.ModelError, Stop: event.OutputLimit},
		failure(agent.Filtered):      {Kind: event.ModelError, Stop: event.ContentRefused},
	} {
		reply := agenttest.Call("never", "{}")
		reply.Text, reply.Err = "half", err
		w := open(t, agent.Agent{Model: inOrder(reply)})
		want.Message = "the cause"
		got := *w.fails("go")
		got.Message, _, _ = strings.Cut(got.Message, ".")
		equal(t, got, want)
		equal(t, len(w.requests()), 1)
		status := "failed"
		if want.Stop == event.OutputLimit {
			status = "completed"
		}
		equal(t, w.items(event.AgentMessage), []string{status + ": half"})
		equal(t, w.items(event.ToolCall), nil)
	}
}

func TestCancelKeepsWhatWasStreamed(t *testing.T) {
	model := modelFunc{info: agent.ModelInfo{Name: "slow"}}
	model.generate = func(ctx context.Context, _ *agent.Request, stream agent.Stream) (agent.Response, error) {
		stream.Text("partial")
		<-ctx.Done()
		return agent.Response{}, &agent.ModelError{Class: agent.Transient, Message: "the connection closed"}
	}
	w := open(t, agent.Agent{Model: model})
	turn := w.begin("go")
	await(w, func(item *event.ItemStarted) bool { return item.Type == event.AgentMessage })
	w.do(host.Cancel{Turn: turn})
	equal(t, w.items(event.AgentMessage), []string{"cancelled: partial"})
	equal(t, len(all[*event.RetryScheduled](w)), 0)
}

func hasImages(c agenttest.Conversation) bool {
	return slices.ContainsFunc(c.Messages, func(m event.Message) bool { return len(m.Images) > 0 })
}

func hasState(c agenttest.Conversation) bool {
	return slices.ContainsFunc(c.Messages, func(m event.Message) bool { return m.State != nil })
}

func signed(text string) agenttest.Reply {
	reply := agenttest.Say(text)
	reply.State = json.RawMessage(`"signed ` + text + `"`)
	return reply
}

var picture = host.Input{Text: "what is this?", Images: []event.Image{{MediaType: "image/png", Data: []byte("png")}}}

func TestRefusedImagesAreLeftOutAndEveryoneIsTold(t *testing.T) {
	for _, class := range []agent.ErrorClass{agent.ImagesRefused, agent.Refused} {
		// Like Gemini, this model insists on its state.
		w := open(t, agent.Agent{Model: agenttest.Model(func(c agenttest.Conversation) agenttest.Reply {
			switch {
			case len(c.Messages) > 1 && !hasState(c):
				return agenttest.Fail(agent.Refused, "a signature is missing")
			case hasImages(c):
				return agenttest.Fail(class, "text only")
			}
			return signed("done")
		})})
		w.completes("hello")
		equal(t, w.end(w.do(host.StartTurn{Input: picture})).Terminal, event.Completed)
		accepted := w.lastRequest()
		contains(t, accepted.Messages[2].Text, "what is this?", "left out")
		contains(t, asJSON(all[*event.RetryScheduled](w)), "images were refused")

		before := len(w.requests())
		w.completes("words only")
		equal(t, len(w.requests()), before+1)
		equal(t, w.lastRequest().Messages[:3], accepted.Messages)
	}
}

func TestImagesStayIfTheyWereNotTheCause(t *testing.T) {
	w := open(t, agent.Agent{Model: inOrder(agenttest.Fail(agent.Refused, "the real cause"), agenttest.Fail(agent.Refused, "a later one"))})
	equal(t, w.end(w.do(host.StartTurn{Input: picture})).Error.Message, "the real cause")
	w.completes("again")
	equal(t, w.lastRequest().Messages[0].Images, picture.Images)
}

func TestRefusedStateIsDroppedOnce(t *testing.T) {
	for _, class := range []agent.ErrorClass{agent.StateRefused, agent.Refused} {
		w := open(t, agent.Agent{Model: inOrder(signed("old"), agenttest.Fail(class, "bad signature"), signed("new"))})
		w.end(w.do(host.StartTurn{Input: picture}))
		equal(t, w.completes("two"), "new")
		w.completes("three")
		contains(t, asJSON(w.lastRequest()), "signed new", "image/png")
		lacks(t, asJSON(w.lastRequest()), "signed old")
	}

	refusal := agenttest.Fail(agent.StateRefused, "bad signature")
	w := open(t, agent.Agent{Model: inOrder(signed("old"), refusal, refusal)})
	w.completes("one")
	equal(t, w.fails("two").Kind, event.ReasoningReplayRefused)
	equal(t, len(w.requests()), 3)
}

func plainModel(c agenttest.Conversation) agenttest.Reply {
	switch {
	case len(c.Tools) > 0:
		return agenttest.Fail(agent.ToolsUnsupported, "it does not support tools")
	case c.Effort != "":
		return agenttest.Fail(agent.EffortUnsupported, "it does not think")
	}
	return agenttest.Say("hello")
}

func TestAModelWithNoToolsOrEffortCanChat(t *testing.T) {
	w := open(t, agent.Agent{Model: agenttest.Model(plainModel)})
	w.do(host.SetEffort{Effort: "high"})
	equal(t, w.completes("one"), "hello")
	equal(t, w.completes("two"), "hello")
	equal(t, len(w.requests()), 4)
	contains(t, asJSON(all[*event.RetryScheduled](w)), "takes no tools", "takes no reasoning effort")
}

func TestAModelWithNoToolsCannotFinish(t *testing.T) {
	w := openWith(t, agent.Agent{Model: agenttest.Model(plainModel)}, pinned(host.RlmSessionConfig{Termination: &fold.Termination{Kind: fold.FinishRequired}}))
	equal(t, w.fails("go").Kind, event.ConfigError)
	equal(t, len(w.requests()), 1)
}

func TestARequestOfTooManyBytesIsCompacted(t *testing.T) {
	tooLarge := agenttest.Reply{Err: &agent.ModelError{Class: agent.Refused, Status: http.StatusRequestEntityTooLarge, Message: "too large"}}
	w := open(t, agent.Agent{Model: inOrder(agenttest.Say("hello"), tooLarge, agenttest.Say("the summary"))})
	w.completes("one")
	w.completes("two")
	equal(t, w.items(event.Compaction), []string{"completed: the summary"})
}

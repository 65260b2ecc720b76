package agenttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/stored"
)

// Replay holds an agent to a session that refold export has written. It takes each step of that
// session again, on the recorded conversation and with the recorded reply, and fails the test at the
// first that differs: in its request, or in which of the reply's calls the agent accepts.
//
// No tool runs and no model is called, so the agent needs none. Its model middleware does run,
// and its sources are asked for their tools. For a child, give its own export and agent.
func Replay(t T, export io.Reader, a agent.Agent) {
	t.Helper()
	// The host that holds the recording has no runner, so it carries no turn of it on.
	recording := NewHost(t, host.Config{})
	session, err := archive.Import(t.Context(), recording.Host, export)
	recording.check("import the recording", err)

	replayer := &replayer{agent: a}
	stage := NewHost(t, host.Config{NewRunner: host.StepFunc(replayer.step).New})
	replayed := 0
	for recorded, err := range stepsOf(t.Context(), recording.view(session)) {
		recording.check("read the recording", err)
		replayer.recorded = recorded
		// A step can be taken only inside a turn, so each has an empty one to stand in.
		standIn := stage.NewSession(nil)
		if failure := stage.Result(standIn, stage.Prompt(standIn, "replay")).Error; failure != nil {
			t.Fatalf("agenttest: step %d of turn %s differs from the recording: %s", recorded.Step, recorded.Turn, replayer.difference)
		}
		replayed++
	}
	if replayed == 0 {
		t.Fatalf("agenttest: the recording has no step with its request: export a session that an agent has run since release 0.3.0")
	}
}

// recordedStep is a model call that got its reply.
type recordedStep struct {
	stored.ModelRequest
	header   fold.Header
	settings event.Settings
	page     event.Page
	calls    []event.Call // as the model wrote them, with what the agent made of them
}

// stepsOf yields the steps whose requests a session still holds.
func stepsOf(ctx context.Context, view *host.View) iter.Seq2[recordedStep, error] {
	return func(yield func(recordedStep, error) bool) {
		state, err := baseOf(ctx, view)
		if err != nil {
			yield(recordedStep{}, err)
			return
		}
		var step recordedStep
		for record, err := range view.History(ctx) {
			if err == nil {
				err = state.Apply(record.Record)
			}
			if err != nil {
				yield(recordedStep{}, err)
				return
			}
			switch e := record.Event.(type) {
			case *event.ModelCalled:
				if e.Began != step.Began || e.Step != step.Step || e.Turn != step.Turn {
					step = recordedStep{ModelRequest: stored.ModelRequest{ModelCalled: *e}, header: state.Header, settings: state.Settings}
				}
				if state.Turn != nil {
					step.page = state.Turn.Page
				}
			case *event.ItemStarted:
				if e.Call != nil {
					step.calls = append(step.calls, *e.Call)
				}
			}
			if step.Step > 0 && endsAnsweredStep(record.Event) {
				step.ModelRequest, err = view.Request(ctx, step.Turn, step.Step)
				if _, isPruned := errors.AsType[*host.TruncatedError](err); !isPruned && !yield(step, err) {
					return
				}
				step = recordedStep{}
			}
		}
	}
}

// endsAnsweredStep reports whether e follows a whole reply. A turn's last step ends with the turn.
func endsAnsweredStep(e event.Event) bool {
	_, stepEnded := e.(*event.StepEnded)
	turn, turnEnded := e.(*event.TurnEnded)
	return stepEnded || turnEnded && turn.Terminal == event.Completed
}

func baseOf(ctx context.Context, view *host.View) (*fold.State, error) {
	base, err := view.Base(ctx)
	if base == nil {
		return &fold.State{}, err
	}
	return fold.RestoreBase(base)
}

// replayer takes recorded steps again, one at a time.
type replayer struct {
	agent      agent.Agent
	recorded   recordedStep
	difference error
}

// step takes the recorded step in the place of a live one, and fails if it differs.
func (r *replayer) step(ctx context.Context, live *host.Step) (host.Reply, error) {
	r.difference = r.recorded.retake(ctx, r.agent, live)
	return host.Reply{}, r.difference
}

// retake returns how a's step differs from the recorded one, or nil.
func (s recordedStep) retake(ctx context.Context, a agent.Agent, live *host.Step) error {
	var sent *agent.Request
	a.Model = Model(func(c Conversation) Reply {
		sent = c.Request
		return Reply{Text: "replayed", Response: agent.Response{Calls: s.calls}}
	})
	a.ContextWindow = 0 // The recorded conversation is past any compaction.
	a.AroundModel = slices.Concat([]agent.ModelMiddleware{s.showConversation}, a.AroundModel)
	runner, err := a.New(ctx, host.Binding{
		Session: s.header.Session, Workspace: s.header.Workspace, Dialect: s.header.Pins.Rlm().RunningDialect(),
		Labels: s.header.Pins.Labels(), Pins: s.header.Pins,
	})
	if err != nil {
		return err
	}
	defer func() { _ = runner.(io.Closer).Close() }() // how its sources end is no part of the step

	live.Turn, live.Number, live.Model = s.Turn, s.Step, s.Rendering.Model
	live.Settings, live.Pins, live.Workspace, live.PageTools = s.settings, s.header.Pins, s.header.Workspace, s.page.Tools
	reply, err := runner.Step(ctx, live)
	switch {
	case err != nil:
		return fmt.Errorf("it now fails or waits: %w", err)
	case sent == nil:
		return errors.New("middleware now answers it without the model")
	}
	return errors.Join(s.compareRequest(sent), s.compareCalls(reply.Calls))
}

// showConversation is the middleware that puts the recorded messages in the place of the stand-in's.
func (s recordedStep) showConversation(ctx context.Context, call agent.ModelCall, next agent.ModelFunc) (agent.Response, error) {
	call.Messages = slices.Clone(s.Messages)
	for i := range call.Messages {
		call.Messages[i].Results = slices.Clone(call.Messages[i].Results)
	}
	return next(ctx, call)
}

// shownRequest is a request in the form that gives the clearest difference.
type shownRequest struct {
	System   []string
	Tools    []shownTool
	Messages []event.Message
}

type shownTool struct {
	Name, Description string
	Schema            any
}

func show(system string, tools []event.ToolSpec, messages []event.Message) shownRequest {
	shown := shownRequest{System: strings.Split(system, "\n"), Messages: messages}
	for _, spec := range tools {
		tool := shownTool{Name: spec.Name, Description: spec.Description}
		_ = json.Unmarshal(spec.Schema, &tool.Schema) // an agent offers only schemas that are JSON
		shown.Tools = append(shown.Tools, tool)
	}
	return shown
}

func (s recordedStep) compareRequest(sent *agent.Request) error {
	recorded, now := show(s.System, s.Tools, s.Messages), show(sent.System, sent.Tools, sent.Messages)
	if s.Changed {
		now.Messages = recorded.Messages // The log does not have what middleware made of them.
	}
	if diff := cmp.Diff(recorded, now, cmpopts.EquateEmpty(), cmpopts.IgnoreFields(event.Message{}, "State")); diff != "" {
		return fmt.Errorf("its request (-recorded +now):\n%s", diff)
	}
	return nil
}

// compareCalls finds a call whose refusal, or the lack of one, would change the next request.
func (s recordedStep) compareCalls(now []event.Call) error {
	if len(now) != len(s.calls) {
		return errors.New("its finish call was refused, and now ends the turn")
	}
	for i, recorded := range s.calls {
		switch wasRefused, isRefused := recorded.Refusal != "", now[i].Refusal != ""; {
		case isRefused && !wasRefused:
			return fmt.Errorf("its call of %s with %s is now refused: %s", recorded.Tool, recorded.Args, now[i].Refusal)
		case wasRefused && !isRefused:
			return fmt.Errorf("its call of %s with %s was refused, and is now accepted", recorded.Tool, recorded.Args)
		}
	}
	return nil
}

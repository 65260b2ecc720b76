package host

import (
	"cmp"
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
)

// Step is one model call of a turn, or the one call of a compaction. Its
// methods are safe for concurrent use, and do nothing once the call is over.
type Step struct {
	// Summarize asks for a summary of Context, given through Say, instead of a reply.
	Summarize bool
	Turn      ID
	Number    int // within the turn, from 1
	// Input is what the user has said since the last call that ended, so a repeated call gets it again. Context includes it.
	Input []Input

	Model    string
	Effort   event.Effort
	Settings event.Settings
	Pins     fold.Pins
	// Workspace is the session's present one. A turn can move it away from [Binding.Workspace].
	Workspace string

	// PageTools are those of the user's own page. A call of one must be [event.Call.ByClient]. Do not change them.
	PageTools []event.PageTool

	// Measured is the last [Reply.Context] of this session, or zero.
	Measured event.ContextUsage
	// Compactions counts the compactions that this step has asked for and that have ended.
	Compactions int
	// CompactionFailure says why the last of them made no summary. It is "" if it made one.
	CompactionFailure string

	call *loop.ModelCall
}

func newStep(job *loop.Job, state *fold.State) *Step {
	step := &Step{
		Summarize: job.Work.Kind == fold.Summarize, Number: job.Work.Step,
		Model: state.Header.Model.ID, Effort: state.Effort, Settings: state.Settings.Clone(), Pins: slices.Clone(state.Header.Pins),
		Workspace: state.Header.Workspace, Measured: state.Context,
	}
	step.call, step.Input = job.BeginModelCall()
	if turn := state.Turn; turn != nil {
		step.Turn, step.Effort = turn.ID, cmp.Or(turn.Effort, state.Effort)
		step.PageTools = turn.Page.Tools
		step.Compactions, step.CompactionFailure = turn.Compactions, turn.CompactionFailure
	}
	return step
}

// Context returns what the model should be shown: the conversation since the last
// compaction, with what this turn has done so far. For a summary inside a turn, it leaves
// out the user messages that the model has yet to answer, since those are kept word for
// word. Later steps share the messages, so do not change them.
func (s *Step) Context(ctx context.Context) ([]event.Message, error) { return s.call.Context(ctx) }

// Say streams whole characters of the agent's message. The message is complete when Step returns.
func (s *Step) Say(text string) { s.call.Stream(event.AgentMessage, text) }

// Think streams the model's reasoning, which is shown to the user and never to the model.
func (s *Step) Think(text string) { s.call.Stream(event.Reasoning, text) }

// Retry announces that the model call failed and will be made again within this
// step. What was streamed ends as failed. The session fills in the turn.
func (s *Step) Retry(retry event.RetryScheduled) {
	_, streamed := s.call.TakeOutput()
	s.call.Job().Report(fold.Retrying(retry), streamed)
}

// Steers waits for input that arrives during this step, and marks it read. Most
// runners have no use for it: a steer that is left unread brings another step.
func (s *Step) Steers(ctx context.Context) ([]Input, error) { return s.call.Steers(ctx) }

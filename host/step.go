package host

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// maxWaitingDeltas is how far a runner's streaming may run ahead of the loop.
const maxWaitingDeltas = 256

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

	// Measured is the last [Reply.Context] of this session, or zero.
	Measured event.ContextUsage
	// Compactions counts the compactions that this step has asked for and that have ended.
	Compactions int
	// CompactionFailure says why the last of them made no summary. It is "" if it made one.
	CompactionFailure string

	job       *job
	context   stepContext
	limit     int           // on the bytes that it streams
	credits   chan struct{} // one is taken for each delta in the inbox
	read      atomic.Uint64 // the position of the last user message handed to the runner
	offered   event.Seq     // that of the last one put in steers; belongs to the loop
	recorded  event.Seq     // that of the last one logged as read; belongs to the loop
	newSteers chan struct{}

	mu       sync.Mutex
	steers   []fold.UserMessage
	streamed int
	summary  strings.Builder
}

func (s *Session) newStep(j *job) *Step {
	state := s.state
	step := &Step{
		Summarize: j.work.Kind == fold.Summarize, Number: j.work.Step,
		Model: state.Header.Model.ID, Effort: state.Effort, Settings: state.Settings.Clone(), Pins: slices.Clone(state.Header.Pins),
		Workspace: state.Header.Workspace, Measured: state.Context,

		job: j, limit: s.host.env().ReplyLimit(), offered: state.Header.Seq,
		credits: make(chan struct{}, maxWaitingDeltas), newSteers: make(chan struct{}, 1),
	}
	s.prepareContext(step)
	turn := state.Turn
	if turn == nil {
		return step
	}
	step.Turn, step.Effort = turn.ID, cmp.Or(turn.Effort, state.Effort)
	step.Compactions, step.CompactionFailure = turn.Compactions, turn.CompactionFailure
	if !step.Summarize {
		step.Input = step.markRead(slices.Concat(turn.Read, turn.Unread))
	}
	return step
}

// Context returns what the model should be shown: the conversation since the last
// compaction, with what this turn has done so far. For a summary inside a turn, it leaves
// out the user messages that the model has yet to answer, since those are kept word for
// word. Later steps share the messages, so do not change them.
func (s *Step) Context(ctx context.Context) ([]event.Message, error) { return s.context.get(ctx, s) }

// Say streams whole characters of the agent's message. The message is complete when Step returns.
func (s *Step) Say(text string) { s.stream(event.AgentMessage, text) }

// Think streams the model's reasoning, which is shown to the user and never to the model.
func (s *Step) Think(text string) { s.stream(event.Reasoning, text) }

func (s *Step) stream(kind event.ItemType, text string) {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if text == "" {
		return
	}
	s.mu.Lock()
	s.streamed += len(text)
	fits := s.streamed <= s.limit
	if fits && s.Summarize && kind == event.AgentMessage {
		s.summary.WriteString(text)
	}
	s.mu.Unlock()
	switch {
	case !fits:
		s.job.report(fold.Replied{Failure: fold.ReplyTooLarge(s.limit)}, 0)
	case !s.Summarize:
		select {
		case s.credits <- struct{}{}:
			s.job.session.post(task{
				streams: true,
				decide:  func(b *batch) { s.job.stream(b, kind, text) },
				done:    func(error) { <-s.credits },
			})
		case <-s.job.ctx.Done():
		}
	}
}

// output returns the summary that was given through Say, and how many bytes were streamed.
func (s *Step) output() (summary string, streamed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary.String(), s.streamed
}

// Retry announces that the model call failed and will be made again within this
// step. What was streamed ends as failed. The session fills in the turn.
func (s *Step) Retry(retry event.RetryScheduled) {
	s.mu.Lock()
	size := s.streamed
	s.streamed = 0
	s.summary.Reset()
	s.mu.Unlock()
	s.job.report(fold.Retrying(retry), size)
}

// Steers waits for input that arrives during this step, and marks it read. Most
// runners have no use for it: a steer that is left unread brings another step.
func (s *Step) Steers(ctx context.Context) ([]Input, error) {
	for {
		s.mu.Lock()
		inputs := s.markRead(s.steers)
		s.steers = nil
		s.mu.Unlock()
		if len(inputs) > 0 {
			return inputs, nil
		}
		select {
		case <-s.newSteers:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// markRead returns the inputs of messages that are being handed to the runner.
func (s *Step) markRead(unread []fold.UserMessage) []Input {
	inputs := make([]Input, len(unread))
	for i, message := range unread {
		inputs[i] = message.Input.Clone()
		s.read.Store(uint64(message.Seq))
	}
	return inputs
}

// offer passes on the user messages that are new since the last commit.
func (s *Step) offer(unread []fold.UserMessage) {
	first := len(unread)
	for first > 0 && unread[first-1].Seq > s.offered {
		first--
	}
	if first == len(unread) {
		return
	}
	s.offered = unread[len(unread)-1].Seq
	s.mu.Lock()
	s.steers = append(s.steers, unread[first:]...)
	s.mu.Unlock()
	select {
	case s.newSteers <- struct{}{}:
	default:
	}
}

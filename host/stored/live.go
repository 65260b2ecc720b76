package stored

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/projections"
)

// RunningTurn is the turn that a session is in, whether it is working or parked.
type RunningTurn struct {
	ID      event.ID
	Started event.Time
	Steps   int          // model calls finished
	Usage   event.Usage  // so far, with its children's
	Calls   []event.Item // that have not ended

	// Continues says that the turn outlives its host, and Pool who then carries it on.
	Continues bool
	Pool      string
}

// Running returns the running turn, or nil.
func (v *View) Running() *RunningTurn {
	turn := v.state.Turn
	if turn == nil {
		return nil
	}
	running := &RunningTurn{ID: turn.ID, Started: turn.Started, Steps: turn.Steps, Continues: turn.Continues, Pool: turn.Pool}
	if turn.Usage != nil {
		running.Usage = *turn.Usage
	}
	for _, call := range turn.Calls {
		running.Calls = append(running.Calls, call.Item)
	}
	return running
}

// QueuedTurn is a turn that has been admitted and has not started.
type QueuedTurn struct {
	ID    event.ID
	Input event.Input
	// Earlier are its further messages, which come before Input.
	Earlier []event.Input
}

// Queue returns the waiting turns, the next one first.
func (v *View) Queue() []QueuedTurn {
	queue := make([]QueuedTurn, len(v.state.Queue))
	for i, queued := range v.state.Queue {
		queue[i] = QueuedTurn{ID: queued.Turn, Input: queued.Input, Earlier: queued.Earlier}
	}
	return queue
}

// Unfinished reports whether a turn is running, parked or queued.
func (v *View) Unfinished(turn event.ID) bool {
	running := v.state.Turn != nil && v.state.Turn.ID == turn
	return running || slices.ContainsFunc(v.state.Queue, func(queued event.TurnQueued) bool { return queued.Turn == turn })
}

// UnfinishedPool returns the pool of the session's unfinished work, or "" if it has none or that is in no pool.
func (v *View) UnfinishedPool() string {
	if !v.state.Unfinished() {
		return ""
	}
	return v.state.Pool()
}

// Request is what a parked turn waits for. Exactly one of Approval and Prompt is set:
// settle the first with a DecideApproval command, and the second with AnswerPrompt or CancelPrompt.
type Request struct {
	Cursor   projections.Cursor // of the event that asked
	Time     event.Time
	Approval *event.ApprovalRequested
	Prompt   *event.PromptRequested
}

// Pending returns the request that the running turn is parked on, or nil. A session has at most one at a time.
func (v *View) Pending() *Request {
	waiting := v.state.Waiting()
	if waiting == nil {
		return nil
	}
	return &Request{Cursor: projections.Cursor{Session: v.Session, Seq: waiting.Seq}, Time: waiting.Time, Approval: waiting.Approval, Prompt: waiting.Prompt}
}

// Event returns the view event that asked.
func (r *Request) Event() projections.ViewEvent {
	if r.Approval != nil {
		return projections.ViewEvent{Cursor: r.Cursor, Time: r.Time, Fact: r.Approval}
	}
	return projections.ViewEvent{Cursor: r.Cursor, Time: r.Time, Fact: r.Prompt}
}

// Busy reports whether a turn or a compaction is under way.
func (v *View) Busy() bool { return v.state.Busy() }

// LastIdle returns the last place where nothing was under way. All of a running turn's events come after it.
func (v *View) LastIdle() projections.Cursor {
	return projections.Cursor{Session: v.Session, Seq: v.state.LastIdleSeq}
}

// Effort returns the reasoning effort of turns that state none.
func (v *View) Effort() event.Effort { return v.state.Effort }

// Usage returns the tokens of all the session's model calls, with its children's.
func (v *View) Usage() event.Usage { return v.state.Usage }

// ContextUsage returns how full the model's window was when that was last measured, or zero.
func (v *View) ContextUsage() event.ContextUsage { return v.state.Context }

// Items returns how many items the transcript has ever had.
func (v *View) Items() int { return v.state.Items }

// Floor returns the position of the first event that has not been pruned.
func (v *View) Floor() event.Seq { return max(1, v.state.Floor) }

// Compaction is the place of a completed compaction.
type Compaction struct {
	Started, Ended event.Seq
	Items          int // in the transcript before it
}

// LastCompaction returns the latest completed compaction, or zero.
func (v *View) LastCompaction() Compaction {
	boundary := v.state.Boundary
	return Compaction{Started: boundary.Started, Ended: boundary.Ended, Items: boundary.Items}
}

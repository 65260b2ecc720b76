package agui

import (
	"cmp"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// run is the part of a thread that answers a request, and how much of it the client has.
type run struct {
	// first is the turn from which events are shown, and last the one whose end ends the run. last is zero if there is none.
	first, last host.ID
	// begins is the position after which the run happens. It does not end before that, and counts no earlier tokens.
	begins event.Seq
	// answers is the interrupt that the run goes on from.
	answers host.ID
	// catchesUp says that the request has no run of its own, and that begins is only when it came.
	catchesUp bool
	// hidesEnd says that last had ended before the client asked, so that how it ended is history, and not this run's outcome.
	hidesEnd bool
	// isNew says that this request started the run, so the client has had none of its events.
	isNew bool
	// awaitsFirst says that first starts after begins.
	awaitsFirst bool

	// from is the position after which events are sent. past is what had been logged of first when the request came.
	from event.Seq
	past *pastTurn

	held    holdings
	isStale bool         // the client's messages are not the log's, so it needs a snapshot
	order   *clientOrder // for that snapshot
}

// earliest returns the first position at which an event of the run can have been made.
// A run that only catches up may have begun anywhere in its turn when it was first asked for.
func (r *run) earliest() event.Seq {
	if r.catchesUp && r.past != nil {
		return r.past.facts[0].Cursor.Seq
	}
	return r.begins + 1
}

// newRun returns the run of a turn that has just been admitted.
func (a *admission) newRun(turn *newTurn) *run {
	r := &run{first: turn.id, last: turn.id, begins: a.view.Viewed, from: a.view.Viewed, isNew: true, awaitsFirst: true}
	latest := cmp.Or(a.found.latest, &pastTurn{})
	_, agrees := compare(a.loggedMessages(turn), latest.messages, nil, len(latest.previous) == 0)
	if mustWait := a.view.Running() != nil || len(a.view.Queue()) > 0; !agrees || mustWait || turn.command.Replaces != nil {
		a.markStale(r)
	}
	return r
}

// resumedRun returns the run that follows an answer. turn is that of a prompt that came with it, or nil.
func (a *admission) resumedRun(turn *newTurn, isNew bool) *run {
	asked := a.found.asked
	if a.found.askedIn == nil && turn != nil {
		return a.newRun(turn)
	}
	if a.found.askedIn == nil {
		return a.catchUpRun()
	}
	r := a.runOf(a.found.askedIn, a.found.askedAt, turn)
	r.answers, r.isNew = asked.ID, isNew
	if !r.held.hasWhole(asked.ToolCallID) {
		a.markStale(r)
	}
	switch prompt := a.lastPrompt(); {
	case turn != nil:
		r.last = turn.id
	case prompt != nil && prompt.turn != (host.ID{}) && (prompt.start == 0 || prompt.start > r.begins):
		r.last = prompt.turn
	}
	return r
}

// repeatedRun returns the run of a request that brings nothing new: the one that it started before, if it has.
func (a *admission) repeatedRun() *run {
	switch {
	case a.found.own != nil:
		return a.runOf(a.found.own, a.found.ownEnd, nil)
	case a.found.ownQueued != host.ID{} && a.view.Pending() == nil:
		r := &run{first: a.found.ownQueued, last: a.found.ownQueued, begins: a.view.Viewed, from: a.view.Viewed, awaitsFirst: true}
		a.markStale(r)
		return r
	}
	return a.catchUpRun()
}

// catchUpRun brings the client up to date, and follows all turns that have yet to end.
func (a *admission) catchUpRun() *run {
	if a.view == nil {
		return &run{isStale: len(a.input.messages) > 0, order: orderOf(a.input)}
	}
	latest := a.found.latest
	r := a.runOf(latest, a.view.Viewed, nil)
	r.catchesUp = true
	if latest != nil && !r.isStale && slices.ContainsFunc(latest.messages, r.held.lacksSomeOf) {
		r.from = latest.promptsEnd()
	}
	if running := a.view.Running(); running != nil {
		r.first, r.last = running.ID, running.ID
	}
	if queue := a.view.Queue(); len(queue) > 0 {
		r.last = queue[len(queue)-1].ID
	}
	r.hidesEnd = !a.view.Unfinished(r.last) && !a.awaitsEndOf(r.last)
	return r
}

// awaitsEndOf reports whether the client has sent a turn's prompt, and has not been shown its failure as a message.
func (a *admission) awaitsEndOf(turn host.ID) bool {
	prompt, messages := a.lastPrompt(), a.input.messages
	return prompt != nil && prompt.turn == turn && messages[len(messages)-1].ID() != failureKey(turn).String()
}

// runOf returns the run that begins at a position in a turn, which is nil if the thread has none. next is the request's new turn, or nil.
func (a *admission) runOf(turn *pastTurn, begins event.Seq, next *newTurn) *run {
	r := &run{begins: begins, from: begins, past: turn}
	var earlier, current []message
	if turn != nil {
		r.first, r.last = turn.id, turn.id
		earlier, current = turn.previous, turn.messages
	}
	var agrees bool
	if r.held, agrees = compare(a.loggedMessages(next), earlier, current, len(earlier) == 0); !agrees {
		a.markStale(r)
	}
	return r
}

func (a *admission) markStale(r *run) { r.isStale, r.held, r.order = true, nil, orderOf(a.input) }

// lastPrompt returns what the thread has of the client's last user message, or nil.
func (a *admission) lastPrompt() *knownPrompt {
	if i := a.input.indexOfLast(roleUser); i >= 0 {
		return a.found.prompts[a.input.messages[i]]
	}
	return nil
}

// loggedMessages returns the client's messages without the last ones, whose turns have yet to start. turn is the request's new one, or nil.
func (a *admission) loggedMessages(turn *newTurn) []*clientMessage {
	messages := a.input.messages
	for len(messages) > 0 {
		last := messages[len(messages)-1]
		known := a.found.prompts[last]
		isQueued := known != nil && known.start == 0
		if !isQueued && (turn == nil || !slices.Contains(turn.messages, last)) {
			break
		}
		messages = messages[:len(messages)-1]
	}
	return messages
}

package agui

import (
	"context"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// recognition is what a thread already has of a request.
type recognition struct {
	latest  *pastTurn                       // the conversation's last turn that has started
	prompts map[*clientMessage]*knownPrompt // those of the client's last user messages that the thread has

	// own is the turn for which this same request was admitted before, and ownEnd the position of the last message that it brought.
	own    *pastTurn
	ownEnd event.Seq
	// ownQueued is that turn, if it has yet to start.
	ownQueued host.ID
	// regenerated says that the request's run has made its turn anew before.
	regenerated bool

	// asked is the interrupt that the request answers. askedIn is nil if its turn has been replaced.
	asked     *interrupt
	askedIn   *pastTurn
	askedAt   event.Seq
	settledBy host.ID // the command that answered it, if one has
}

// knownPrompt is a client's message whose id the thread has.
type knownPrompt struct {
	// turn has the message in the conversation. It is zero if only replaced turns have.
	turn host.ID
	// start is where the turn started, or zero if it is queued.
	start event.Seq
	// inputs are that turn's prompts, up to and including this one.
	inputs []host.Input
	// isCopy says that the client's content is one that was received or shown under this id, now or before an edit.
	isCopy bool
}

// recognizer reads a thread backward. Whatever a request repeats comes after the client's last
// assistant message, so the recognizer stops at that turn, and a client that is up to date costs little.
type recognizer struct {
	recognition
	*admission

	sought      []*clientMessage // the user's last messages
	replyID     string           // of the client's last assistant message
	replyFound  bool
	guesses     []guess
	hasClientID bool // some prompt was logged with its client's id
}

// guess is a prompt that was logged without its client's id, and has the content of one of the client's messages.
type guess struct {
	message *clientMessage
	prompt  knownPrompt
}

// recognize looks for a request in its thread.
func recognize(ctx context.Context, a *admission) (recognition, error) {
	r := &recognizer{admission: a, sought: a.input.prompts()}
	r.prompts = map[*clientMessage]*knownPrompt{}
	if a.view == nil {
		return r.recognition, nil
	}
	if i := a.input.indexOfLast(roleUser); i >= 0 && len(r.sought) == 0 {
		r.sought = a.input.messages[i : i+1]
	}
	if i := a.input.indexOfLast(roleAssistant); i >= 0 {
		r.replyID = a.input.messages[i].ID()
	}
	r.readQueue()

	var next *pastTurn // the turn after the one being read, if the request needs that one too
	var oldest host.ID
	for turn, err := range turnsBack(ctx, a.view) {
		if err != nil {
			return recognition{}, err
		}
		if next != nil && !turn.isReplaced {
			next.previous, next = turn.messages, nil
		}
		r.readTurn(turn)
		if oldest = turn.id; turn == r.latest || turn == r.own || turn == r.askedIn {
			next = turn
		}
		if next == nil && !a.idWasTaken && r.hasFoundAll() {
			break
		}
	}
	r.takeGuesses(oldest)
	return r.recognition, nil
}

func (r *recognizer) hasFoundAll() bool {
	return r.latest != nil && (r.replyFound || len(r.sought) == 0) && (r.asked != nil || len(r.input.resume) == 0)
}

func (r *recognizer) readQueue() {
	for _, turn := range slices.Backward(r.view.Queue()) {
		r.regenerated = r.regenerated || turn.ID == r.regenerationID()
		if turn.ID == r.request || r.isFromThisRequest(turn.Input.Origin) {
			r.ownQueued = turn.ID
		}
		r.readPrompts(knownPrompt{turn: turn.ID}, queuedPrompts(turn))
	}
}

func (r *recognizer) readTurn(turn *pastTurn) {
	r.regenerated = r.regenerated || turn.id == r.regenerationID()
	hasReply := turn.hasMessage(r.replyID)
	r.replyFound = r.replyFound || hasReply
	r.readInterrupts(turn)
	start := turn.facts[0].Cursor.Seq
	if turn.isReplaced {
		r.readPrompts(knownPrompt{start: start}, turn.prompts())
		return
	}
	r.readPrompts(knownPrompt{turn: turn.id, start: start}, turn.prompts())
	if r.latest == nil {
		r.latest = turn
	}
	if r.own != nil {
		return
	}
	// 0.2.0 named a turn after its run.
	if turn.id == r.request && len(r.sought) > 0 && (hasReply || !r.replyFound) {
		r.own, r.ownEnd = turn, turn.promptsEnd()
	}
	for seq, item := range turn.endedItems() {
		if r.isFromThisRequest(item.Origin) {
			r.own, r.ownEnd = turn, seq
		}
	}
}

// isFromThisRequest reports whether a logged message came with the request's run id, and is still among the client's last.
func (r *recognizer) isFromThisRequest(origin event.Origin) bool {
	if origin.Request != r.request {
		return false
	}
	last := r.input.messages[max(0, r.input.indexOfLast(roleUser)):]
	return slices.ContainsFunc(last, func(m *clientMessage) bool { return m.ID() == origin.Message })
}

func (r *recognizer) readInterrupts(turn *pastTurn) {
	if len(r.input.resume) == 0 || r.asked != nil {
		return
	}
	wanted, _ := host.ParseID(r.input.resume[0].InterruptID) // The zero id is no interrupt's.
	for _, e := range turn.facts {
		if asked := interruptOf(e.Fact); asked != nil && asked.ID == wanted {
			r.asked, r.askedAt = asked, e.Cursor.Seq
		}
		if settled, by := settlementOf(e.Fact); r.asked != nil && settled == wanted {
			r.settledBy = by
		}
	}
	if r.asked != nil && !turn.isReplaced {
		r.askedIn = turn
	}
}

// readPrompts looks for the client's last messages among the prompts of one turn, which place names.
func (r *recognizer) readPrompts(place knownPrompt, prompts []host.Item) {
	for _, item := range prompts {
		place.inputs = append(place.inputs, item.Input())
		logged := promptMessage(item)
		r.hasClientID = r.hasClientID || !logged.lacksClientID()
		// A client that keeps no history may send the interrupted turn's prompt with its answer, under any id.
		mayGuess := logged.lacksClientID() || r.replyID == "" && r.asked != nil && place.turn == r.asked.turn
		for _, m := range r.sought {
			found := place
			if m.ID() == logged.ID {
				found.isCopy = m.isCopyOf(logged.body)
				r.note(m, found)
			} else if mayGuess && !r.replyFound && m.isCopyOf(logged.body) {
				found.isCopy = true
				r.guesses = append(r.guesses, guess{m, found})
			}
		}
	}
}

func (r *recognizer) note(m *clientMessage, found knownPrompt) {
	if newer := r.prompts[m]; newer != nil {
		newer.isCopy = newer.isCopy || found.isCopy
	} else {
		r.prompts[m] = &found
	}
}

// takeGuesses knows a prompt by its content, since 0.2.0 logged no client's ids. People
// repeat themselves, so the prompt must also stand where the client's message does.
func (r *recognizer) takeGuesses(firstTurn host.ID) {
	for _, g := range r.guesses {
		turn := g.prompt.turn
		isInPlace := r.replyFound || turn == firstTurn && !r.hasClientID
		isAwaited := turn == r.request || r.view.Unfinished(turn) || r.asked != nil && turn == r.asked.turn
		if isInPlace || isAwaited {
			r.note(g.message, g.prompt)
		}
	}
}

package fold

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// IfBusy says what StartTurn does when a turn is already running.
type IfBusy uint8

// The choices. When nothing is running, each simply starts the turn.
const (
	IfBusyQueue   IfBusy = iota // wait behind the others
	IfBusySteer                 // add the input to the running turn
	IfBusyReplace               // cancel the running turn and go first
)

// StartTurn submits input. The new turn's id is the command's, and is the ack's Subject.
type StartTurn struct {
	Input  event.Input  `json:"input"`
	IfBusy IfBusy       `json:"ifBusy"`
	Effort event.Effort `json:"effort"` // for this turn only

	// Workspace, if set, is where the session works from this turn on.
	Workspace string `json:"workspace"`

	// The rest is for a client that keeps a copy of the conversation, and needs IfBusyQueue.

	// Earlier are further messages of the user's, which come before Input.
	Earlier []event.Input `json:"earlier"`
	// Page is the client's own tools and context, for this turn only.
	Page event.Page `json:"page"`
	// PageResults answer the running turn's calls, as in [UpdatePage].
	PageResults []PageResult `json:"pageResults"`
	// Replaces, if set, puts the new turn in the place of an earlier one and of all after that.
	Replaces *Replacement `json:"replaces"`
}

// maxTurnMessages is how many messages can start one turn.
const maxTurnMessages = 64

// Method implements [Command].
func (StartTurn) Method() event.Method { return "turn/start" }
func (c StartTurn) payload() []byte    { return encode(c) }

func (c StartTurn) validate() error {
	if c.IfBusy > IfBusyReplace {
		return &InvalidError{"ifBusy", "must be queue, steer or replace"}
	}
	return cmp.Or(checkInput(c.Input), checkEffort(c.Effort), checkText("the workspace", c.Workspace, MaxNoteBytes), c.checkSteer(), c.checkClientParts())
}

func (c StartTurn) checkClientParts() error {
	switch {
	case c.IfBusy != IfBusyQueue && (len(c.Earlier)+len(c.PageResults) > 0 || !c.Page.IsEmpty() || c.Replaces != nil):
		return &InvalidError{"ifBusy", "must be queue for a turn that has several messages, has a page or replaces others"}
	case len(c.Earlier) >= maxTurnMessages:
		return &InvalidError{"a turn", fmt.Sprintf("can start with at most %d messages", maxTurnMessages)}
	}
	for _, input := range c.Earlier {
		if err := checkInput(input); err != nil {
			return err
		}
	}
	return cmp.Or(checkPage(c.Page), checkPageResults(c.PageResults), c.Replaces.validate())
}

func (c StartTurn) checkSteer() error {
	if c.IfBusy == IfBusySteer && c.Workspace != "" {
		return &InvalidError{"the workspace", "cannot change with a steer, which joins the running turn"}
	}
	return nil
}

func (c StartTurn) clone() Command {
	c.Input, c.Earlier = c.Input.Clone(), slices.Clone(c.Earlier)
	for i := range c.Earlier {
		c.Earlier[i] = c.Earlier[i].Clone()
	}
	c.Page.Tools, c.PageResults = slices.Clone(c.Page.Tools), clonePageResults(c.PageResults)
	if c.Replaces != nil {
		c.Replaces = new(*c.Replaces)
	}
	return c
}

// asQueued returns the turn that the command asks for, under an id.
func (c StartTurn) asQueued(id event.ID) event.TurnQueued {
	return event.TurnQueued{
		Turn: id, Input: c.Input, Earlier: c.Earlier, Page: c.Page, Effort: c.Effort, First: c.IfBusy == IfBusyReplace, Workspace: c.Workspace,
	}
}

func (c StartTurn) admit(s *State) error {
	if c.Replaces != nil {
		if err := c.Replaces.admit(s); err != nil {
			return err
		}
	}
	turn := c.asQueued(event.ID{})
	return s.admitToBacklog(turn.Size())
}

func (s *State) admitToBacklog(bytes int) error {
	if count, size := s.backlog(); count >= MaxBacklog || size+bytes > MaxBacklogBytes {
		return &BackpressuredError{}
	}
	return nil
}

func (c StartTurn) decide(t *tx, id event.ID) event.CommandSettled {
	turn := c.asQueued(id)
	turn.Continues, turn.Pool = t.sender.placePrompt(t.State)
	t.answerBeforePrompt(id, c.PageResults)
	if c.Replaces != nil {
		t.replaceTurns(*c.Replaces)
	}
	switch {
	case c.IfBusy == IfBusySteer && t.Turn != nil:
		t.emitUserMessage(id, c.Input, true)
		return event.CommandSettled{Outcome: event.Steered, Subject: t.Turn.ID}
	case c.IfBusy == IfBusyReplace && t.Busy():
		t.stop(event.Cancelled, reasonReplaced)
		return t.enqueue(turn)
	}
	return t.launchOrQueue(turn)
}

func (t *tx) launchOrQueue(turn event.TurnQueued) event.CommandSettled {
	if t.Busy() || len(t.Queue) > 0 || t.env.Draining || !t.env.serves(turn.Pool) {
		return t.enqueue(turn)
	}
	turn.Caller = t.caller
	t.launch(turn)
	return event.CommandSettled{Outcome: event.Started, Subject: turn.Turn}
}

func (t *tx) enqueue(turn event.TurnQueued) event.CommandSettled {
	turn.Caller = t.caller
	t.emit(&turn)
	return event.CommandSettled{Outcome: event.Queued, Subject: turn.Turn}
}

// Steer adds input to the running turn, which must be Turn. It aborts nothing:
// the model reads it at its next call, and the turn does not end before that.
type Steer struct {
	Turn  event.ID    `json:"turn"`
	Input event.Input `json:"input"`
}

// Method implements [Command].
func (Steer) Method() event.Method { return "turn/steer" }
func (c Steer) payload() []byte    { return encode(c) }

func (c Steer) validate() error {
	return cmp.Or(checkID("expectedTurnId", c.Turn), checkInput(c.Input))
}

func (c Steer) clone() Command {
	c.Input = c.Input.Clone()
	return c
}

func (c Steer) admit(s *State) error {
	if !s.isRunning(c.Turn) {
		return nil
	}
	return s.admitToBacklog(c.Input.Size())
}

func (c Steer) decide(t *tx, id event.ID) event.CommandSettled {
	if !t.isRunning(c.Turn) {
		return event.CommandSettled{Outcome: event.InvalidTarget}
	}
	t.emitUserMessage(id, c.Input, true)
	return event.CommandSettled{Outcome: event.Accepted, Subject: c.Turn}
}

// Cancel ends Turn, or with a zero Turn whatever is running, a compaction too. Queued turns go on.
type Cancel struct {
	Turn event.ID `json:"turn"`
	// Retract is rejected as [event.NotPairedInterrupt]: only an Interrupt can take a prompt back.
	Retract bool   `json:"retract"`
	By      string `json:"by"` // who cancels, for the log
}

// Method implements [Command].
func (Cancel) Method() event.Method { return "turn/cancel" }
func (c Cancel) payload() []byte    { return encode(c) }
func (c Cancel) person() string     { return c.By }
func (Cancel) validate() error      { return nil }

func (c Cancel) freesRoom(s *State) bool {
	return !c.Retract && !s.stopTarget(c.Turn).Outcome.Rejected()
}

func (c Cancel) decide(t *tx, _ event.ID) event.CommandSettled {
	if c.Retract {
		return event.CommandSettled{Outcome: event.NotPairedInterrupt}
	}
	answer := t.stopTarget(c.Turn)
	if !answer.Outcome.Rejected() {
		t.stop(event.Cancelled, reasonCancelled)
	}
	return answer
}

// Interrupt is Cancel that can also take the prompt back, if the agent
// has said nothing and made no call.
type Interrupt struct {
	Turn    event.ID `json:"turn"`
	Retract bool     `json:"retract"`
	By      string   `json:"by"` // who interrupts, for the log
}

// Method implements [Command].
func (Interrupt) Method() event.Method      { return "turn/interrupt" }
func (c Interrupt) payload() []byte         { return encode(c) }
func (c Interrupt) person() string          { return c.By }
func (Interrupt) validate() error           { return nil }
func (c Interrupt) freesRoom(s *State) bool { return Cancel{Turn: c.Turn}.freesRoom(s) }

func (c Interrupt) decide(t *tx, _ event.ID) event.CommandSettled {
	answer := t.stopTarget(c.Turn)
	if answer.Outcome.Rejected() {
		return answer
	}
	if c.Retract && t.Turn != nil && t.Turn.Prompt != nil {
		prompt := *t.Turn.Prompt
		prompt.Revision, prompt.Retracted = prompt.Revision+1, true
		t.emit(&event.TurnRetracted{Turn: t.Turn.ID})
		t.emit((*event.ItemUpdated)(&prompt))
	}
	t.stop(event.Cancelled, reasonInterrupted)
	return answer
}

// stopTarget returns the answer to a command that asks to stop turn.
func (s *State) stopTarget(turn event.ID) event.CommandSettled {
	var current event.ID
	switch {
	case s.Turn != nil:
		current = s.Turn.ID
	case s.Compaction != nil:
		current = s.Compaction.Turn
	default:
		return event.CommandSettled{Outcome: event.MissingRun}
	}
	switch {
	case turn == current || turn == event.ID{}:
		return event.CommandSettled{Outcome: event.Accepted, Subject: current}
	case s.hadTurn(turn) && s.queueIndex(turn) < 0:
		return event.CommandSettled{Outcome: event.AlreadyTerminal}
	}
	return event.CommandSettled{Outcome: event.InvalidTarget}
}

// hadTurn reports whether the session ever had this turn.
func (s *State) hadTurn(turn event.ID) bool {
	_, answer, _ := s.Ledger.find(turn)
	return answer.Outcome == event.Started || answer.Outcome == event.Queued
}

// Unqueue withdraws a turn that has not started.
type Unqueue struct {
	Turn event.ID `json:"turn"`
	By   string   `json:"by"` // who withdraws it, for the log
}

// Method implements [Command].
func (Unqueue) Method() event.Method      { return "turn/unqueue" }
func (c Unqueue) payload() []byte         { return encode(c) }
func (c Unqueue) person() string          { return c.By }
func (c Unqueue) validate() error         { return checkID("turnId", c.Turn) }
func (c Unqueue) freesRoom(s *State) bool { return s.queueIndex(c.Turn) >= 0 }

func (c Unqueue) decide(t *tx, _ event.ID) event.CommandSettled {
	switch {
	case t.queueIndex(c.Turn) >= 0:
		t.emit(&event.TurnUnqueued{Turn: c.Turn})
		return event.CommandSettled{Outcome: event.Accepted, Subject: c.Turn}
	case t.isRunning(c.Turn):
		return event.CommandSettled{Outcome: event.RunActive}
	case t.hadTurn(c.Turn):
		return event.CommandSettled{Outcome: event.AlreadyTerminal}
	}
	return event.CommandSettled{Outcome: event.MissingRun}
}

// Withdraw takes a turn back, whether or not it has started: it is an [Unqueue] or else a [Cancel].
type Withdraw struct {
	Turn event.ID `json:"turn"`
	By   string   `json:"by"` // who withdraws it, for the log
}

// Method implements [Command].
func (Withdraw) Method() event.Method { return "turn/withdraw" }
func (c Withdraw) payload() []byte    { return encode(c) }
func (c Withdraw) person() string     { return c.By }
func (c Withdraw) validate() error    { return checkID("turnId", c.Turn) }

func (c Withdraw) freesRoom(s *State) bool {
	return Unqueue(c).freesRoom(s) || Cancel{Turn: c.Turn}.freesRoom(s)
}

func (c Withdraw) decide(t *tx, id event.ID) event.CommandSettled {
	if t.isRunning(c.Turn) {
		return Cancel{Turn: c.Turn}.decide(t, id)
	}
	return Unqueue(c).decide(t, id)
}

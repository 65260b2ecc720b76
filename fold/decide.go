package fold

import (
	"cmp"
	"crypto/sha256"
	"reflect"
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// Limits on what a session accepts.
const (
	MaxBacklog      = 256      // queued turns and unread steers
	MaxBacklogBytes = 64 << 20 // their size together
	MaxTextBytes    = 64 << 20 // one input, message or tool result
	MaxCalls        = 256      // in one reply
	MaxNameBytes    = 256      // a name, model, tool or other label
	MaxNoteBytes    = 16 << 10 // a path, reason or feedback

	maxImages         = 64 // in one input
	maxFactBytes      = 256 << 10
	maxQuestionBytes  = 256 << 10 // of one prompt
	defaultTurnBudget = 50        // model calls
)

// tx is a decision in progress: a state, and the events that have been applied to it so far.
type tx struct {
	*State
	env    Env
	sender Sender      // of the command that is being decided
	caller event.Trace // and its span
	events []event.Event
}

// emit applies an event and adds it to the decision.
func (t *tx) emit(e event.Event) {
	if err := t.tryEmit(e); err != nil {
		panic(err) // A bug in this package: carrying on would write a log that cannot be replayed.
	}
}

// tryEmit is emit for an event that may break a rule, as one from a damaged log can.
func (t *tx) tryEmit(e event.Event) error {
	err := t.Apply(event.Record{Seq: t.Header.Seq + 1, Time: t.env.Now, Event: e})
	if err == nil {
		t.events = append(t.events, e)
	}
	return err
}

// nextID returns an id for what the next event opens, the same on every replay.
func (t *tx) nextID() event.ID {
	id := event.Derive(t.Header.Session, strconv.FormatUint(uint64(t.Header.Seq+1), 10))
	for t.Ledger.isResolved(id) { // An imported log may have given any id to a request.
		id = event.Derive(id, "again")
	}
	return id
}

// nextCallID returns an id for the tool call that the next event opens. It serves as that call's idempotency key.
func (t *tx) nextCallID() event.ID {
	id := event.Derive(t.nextID(), string(t.env.Nonce[:]))
	for t.Turn.Call(id) != nil { // An imported log may have given any id to a call.
		id = event.Derive(id, "again")
	}
	return id
}

// Command is something that a client asks of an open session.
type Command interface {
	// Method names the command in the log, in metrics and in the protocol.
	Method() event.Method

	// validate refuses a payload that no session would take.
	validate() error
	// payload returns what two commands must share to be the same one.
	payload() []byte
	// decide emits the command's effects and returns its answer.
	decide(t *tx, id event.ID) event.CommandSettled
}

// refusable is a command that a session can refuse with nothing recorded, so that a retry is judged anew.
type refusable interface{ admit(s *State) error }

// expiring is a refusable command that may also be refused for coming too late.
type expiring interface {
	admitAt(s *State, now event.Time) error
}

// personal is a command that can name the person who gave it.
type personal interface{ person() string }

func personOf(command Command) string {
	if c, ok := command.(personal); ok {
		return c.person()
	}
	return ""
}

// roomFreeing is a command that can end or unblock work. A full store admits it
// when it does, since refusing it would keep the store full.
type roomFreeing interface{ freesRoom(s *State) bool }

// cloneable is a command that holds slices or maps, which its caller may change after submitting it.
type cloneable interface{ clone() Command }

// Intake is a valid command under its id, ready to be decided.
type Intake struct {
	id        event.ID
	command   Command
	signature event.Signature
	size      int
	sender    *Sender // nil if the command was given to the host that runs the session
	caller    event.Trace
}

// NewIntake does the part of admission that needs no state.
func NewIntake(id event.ID, command Command) (Intake, error) {
	if err := cmp.Or(checkID("commandId", id), command.validate(), checkText("the name of who gave the command", personOf(command), MaxNameBytes)); err != nil {
		return Intake{}, err
	}
	// A pointer to a command is one too, and the rules that ask what type a command is must see through it.
	if pointer := reflect.ValueOf(command); pointer.Kind() == reflect.Pointer {
		command = pointer.Elem().Interface().(Command)
	}
	if c, ok := command.(cloneable); ok {
		command = c.clone()
	}
	payload := command.payload()
	return Intake{id: id, command: command, signature: sign(command.Method(), payload), size: len(payload)}, nil
}

// ID returns the command's id.
func (in Intake) ID() event.ID { return in.id }

// Command returns the command. Do not change it.
func (in Intake) Command() Command { return in.command }

// Under returns the intake as that of a command which was given in a traced span. That is no part of its signature.
func (in Intake) Under(caller event.Trace) Intake {
	in.caller = caller
	return in
}

// Caller returns what [Intake.Under] was given.
func (in Intake) Caller() event.Trace { return in.caller }

// Size returns the size of the command's payload.
func (in Intake) Size() int { return in.size }

// sign returns the digest by which the ledger tells a retry from another command under the same id.
func sign(method event.Method, payload []byte) event.Signature {
	digest := sha256.New()
	var buffer [64]byte // keeps the method and the sum off the heap
	digest.Write(append(append(buffer[:0], method...), 0))
	digest.Write(payload)
	return event.Signature(digest.Sum(buffer[:0]))
}

// Ack is the answer to a command that was not rejected. It reports admission, not completion.
type Ack struct {
	Outcome  event.Outcome
	Subject  event.ID        // the turn, approval or prompt concerned
	Mode     event.ModeState // after SetApprovalMode
	Name     string          // after Rename
	Pins     Pins            // after SetFactsIfUnset
	Replayed bool            // the command was seen before, and nothing new happened
}

// Decide admits a command. The events, already applied to s, must be stored as
// part of one commit before the answer is given. A [*Rejection] is an answer
// like any other and may come with events; every other error has none.
func Decide(s *State, in Intake, env Env) (Ack, []event.Event, error) {
	sendersPins, err := in.sender.pinsToAdd(s, in.id)
	if err != nil {
		return Ack{}, nil, err
	}
	if signature, answer, seen := s.Ledger.find(in.id); seen {
		if signature != in.signature {
			return Ack{}, nil, &Rejection{Command: in.id, Reason: event.CommandIDConflict}
		}
		ack, err := s.answer(answer)
		ack.Replayed = true
		return ack, nil, err
	}
	if err := s.admitSender(in, env); err != nil {
		return Ack{}, nil, err
	}
	if c, ok := in.command.(refusable); ok {
		if err := c.admit(s); err != nil {
			return Ack{}, nil, err
		}
	}
	if c, ok := in.command.(expiring); ok {
		if err := c.admitAt(s, env.Now); err != nil {
			return Ack{}, nil, err
		}
	}
	if c, ok := in.command.(roomFreeing); !ok || !c.freesRoom(s) {
		if err := env.checkRoom(int64(in.size) + commandOverhead); err != nil {
			return Ack{}, nil, err
		}
	}
	t := &tx{State: s, env: env, sender: in.senderUnder(env), caller: in.caller, events: make([]event.Event, 0, 4)}
	t.emit(&event.CommandReceived{Command: in.id, Method: in.command.Method(), Signature: in.signature, By: personOf(in.command)})
	t.pin(sendersPins)
	answer := in.command.decide(t, in.id)
	answer.Command = in.id
	t.emit(&answer)
	t.advance()
	ack, err := s.answer(answer)
	return ack, t.events, err
}

// commandOverhead is what a command's events and ledger entry add to its payload.
const commandOverhead = 1 << 10

// answer turns what the ledger holds for a command into what its client gets.
func (s *State) answer(settled event.CommandSettled) (Ack, error) {
	detail := cmp.Or(settled.Detail, &event.Detail{})
	if settled.Outcome.Rejected() {
		return Ack{}, rejection(settled.Command, settled.Outcome, detail)
	}
	pinCount := max(0, min(detail.Pins, len(s.Header.Pins)))
	return Ack{Outcome: settled.Outcome, Subject: settled.Subject, Mode: detail.Mode, Name: detail.Name, Pins: slices.Clip(s.Header.Pins[:pinCount])}, nil
}

func encode[T any](value T) []byte { return codec.Marshal(&value) }

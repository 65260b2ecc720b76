package fold

import (
	"maps"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
)

// RelayedCommand is a command on its way from the host that was given it to the host that has its session.
type RelayedCommand struct {
	ID      event.ID     `json:"id"`
	Method  event.Method `json:"method"`
	Payload []byte       `json:"payload"`
	Client  string       `json:"client"` // of a SetApprovalMode, whose payload leaves it out

	// Ceiling is the sender's. The command is held to it, as well as to the receiver's.
	Ceiling event.Mode `json:"ceiling"`
}

// Relay prepares a command for another host.
func Relay(id event.ID, command Command, sender Policy) RelayedCommand {
	relayed := RelayedCommand{ID: id, Method: command.Method(), Ceiling: sender.Ceiling}
	switch c := command.(type) {
	case SetApprovalMode:
		relayed.Payload = c.payload()
		relayed.Client = c.Client
	// For the next three, payload puts JSON in canonical form. The receiver needs it as it was given.
	case DecideApproval:
		relayed.Payload = encode(c)
	case AppendEvent:
		relayed.Payload = encode(c)
	case SetFactsIfUnset:
		relayed.Payload = encode(relayedFacts(c.Plugins))
	default:
		relayed.Payload = command.payload()
	}
	return relayed
}

// relayedFacts lists every entry of plugins. That includes what [Fact.Is] records
// about a value's type, since it decides whether the value agrees with a pin.
func relayedFacts(plugins PluginOptions) (entries Pins) {
	for _, plugin := range slices.Sorted(maps.Keys(plugins)) {
		for _, name := range slices.Sorted(maps.Keys(plugins[plugin])) {
			entries = append(entries, event.Pin{Plugin: plugin, Fact: name, Value: plugins[plugin][name]})
		}
	}
	return entries
}

// relayDecoders reads the payload of each command that a client can submit.
var relayDecoders = map[event.Method]func(RelayedCommand) (Command, error){
	StartTurn{}.Method():       decodeRelayed[StartTurn],
	Steer{}.Method():           decodeRelayed[Steer],
	Cancel{}.Method():          decodeRelayed[Cancel],
	Interrupt{}.Method():       decodeRelayed[Interrupt],
	Unqueue{}.Method():         decodeRelayed[Unqueue],
	Compact{}.Method():         decodeRelayed[Compact],
	DecideApproval{}.Method():  decodeRelayed[DecideApproval],
	AnswerPrompt{}.Method():    decodeRelayed[AnswerPrompt],
	CancelPrompt{}.Method():    decodeRelayed[CancelPrompt],
	SetModel{}.Method():        decodeRelayed[SetModel],
	SetEffort{}.Method():       decodeRelayed[SetEffort],
	Rename{}.Method():          decodeRelayed[Rename],
	AppendEvent{}.Method():     decodeRelayed[AppendEvent],
	SetApprovalMode{}.Method(): decodeSetApprovalMode,
	SetFactsIfUnset{}.Method(): decodeSetFactsIfUnset,
}

// decodeRelayed refuses a field that this release does not know, since dropping it would change the command.
func decodeRelayed[C Command](r RelayedCommand) (Command, error) {
	var command C
	err := codec.UnmarshalStrict(r.Payload, &command)
	return command, err
}

func decodeSetApprovalMode(r RelayedCommand) (Command, error) {
	command := SetApprovalMode{Client: r.Client}
	err := codec.UnmarshalStrict(r.Payload, &command)
	return command, err
}

func decodeSetFactsIfUnset(r RelayedCommand) (Command, error) {
	var pins Pins
	err := codec.UnmarshalStrict(r.Payload, &pins)
	plugins := PluginOptions{}
	for _, pin := range pins {
		if plugins[pin.Plugin] == nil {
			plugins[pin.Plugin] = Facts{}
		}
		plugins[pin.Plugin][pin.Fact] = pin.Value
	}
	return SetFactsIfUnset{plugins}, err
}

// ErrNewerRequest reports a relayed request that the host which has the session is too old to understand. Nothing was recorded.
var ErrNewerRequest = &InvalidError{"the command", "is not known to the host that has the session: retry when that host has been upgraded"}

// Command returns what the receiver submits. The ledger takes it for the same command as the sender's.
func (r RelayedCommand) Command() (Command, error) {
	decode := relayDecoders[r.Method]
	if decode == nil {
		return nil, ErrNewerRequest
	}
	command, err := decode(r)
	if err != nil {
		return nil, ErrNewerRequest
	}
	return underCeiling{command, r.Ceiling}, nil
}

// underCeiling is a command from a host with a ceiling of its own.
//
// Had that host loaded the session, it would have narrowed the session to its ceiling. It does not
// narrow a session that another host is running, so it may not give such a session work either.
type underCeiling struct {
	Command
	ceiling event.Mode
}

func (c underCeiling) admit(s *State) error {
	if reachesModel(c.Command) {
		mode := c.modeInEffect(s)
		if mode != event.DenyUnmatched && !Allows(c.ceiling, mode) {
			return &CeilingError{Requested: mode, Ceiling: c.ceiling}
		}
	}
	if inner, ok := c.Command.(refusable); ok {
		return inner.admit(s)
	}
	return nil
}

// modeInEffect returns the mode to compare with the sender's ceiling. A session in denyUnmatched counts as
// promptUnmatched if it can still run an uncovered call: through a grant, or an approval from before the mode changed.
func (c underCeiling) modeInEffect(s *State) event.Mode {
	decision, isDecision := c.Command.(DecideApproval)
	approvesAboveCeiling := isDecision && decision.Choice != Abort && c.ceiling == event.DenyUnmatched
	mode := s.Header.Mode.Mode
	if mode == event.DenyUnmatched && (len(s.Grants) > 0 || approvesAboveCeiling) {
		return event.PromptUnmatched
	}
	return mode
}

// reachesModel reports whether a command may start a call, or put words before the model. It assumes so of any that it does not list.
func reachesModel(command Command) bool {
	switch c := command.(type) {
	case Cancel, Interrupt, Unqueue, SetApprovalMode, Rename, AppendEvent:
		return false
	case DecideApproval:
		return c.Choice != Abort || c.Feedback != ""
	case CancelPrompt:
		return c.Reason != ""
	}
	return true
}

func (c underCeiling) decide(t *tx, id event.ID) event.CommandSettled {
	if set, ok := c.Command.(SetApprovalMode); ok && !Allows(c.ceiling, set.Mode) {
		return event.CommandSettled{Outcome: event.AboveCeiling, Detail: aboveCeiling(c.ceiling, set.Mode)}
	}
	return c.Command.decide(t, id)
}

func (c underCeiling) freesRoom(s *State) bool {
	inner, ok := c.Command.(roomFreeing)
	return ok && inner.freesRoom(s)
}

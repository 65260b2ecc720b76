package relay

import (
	"maps"
	"slices"

	"github.com/refold/refold/eventlog/codec"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Command is a command on its way from the host that was given it to the host that has its session.
type Command struct {
	ID      event.ID     `json:"id"`
	Method  event.Method `json:"method"`
	Payload []byte       `json:"payload"`
	Client  string       `json:"client"` // of a SetApprovalMode, whose payload leaves it out
	Caller  event.Trace  `json:"caller,omitzero"`

	// Ceiling is all that a host of 0.2.0 tells of a sender, and all that it holds a command to.
	Ceiling event.Mode `json:"ceiling"`
}

// commandCodec puts one type of command on the wire, as it was given, and takes it off again.
type commandCodec struct {
	encode func(from fold.Command, to *Command)
	decode func(*Command) (fold.Command, error)
}

// codecs has each command that a host can submit, by its method.
var codecs = map[event.Method]commandCodec{
	fold.StartTurn{}.Method():       plain[fold.StartTurn](),
	fold.Steer{}.Method():           plain[fold.Steer](),
	fold.Cancel{}.Method():          plain[fold.Cancel](),
	fold.Interrupt{}.Method():       plain[fold.Interrupt](),
	fold.Unqueue{}.Method():         plain[fold.Unqueue](),
	fold.Withdraw{}.Method():        plain[fold.Withdraw](),
	fold.UpdatePage{}.Method():      plain[fold.UpdatePage](),
	fold.Compact{}.Method():         plain[fold.Compact](),
	fold.DecideApproval{}.Method():  plain[fold.DecideApproval](),
	fold.AnswerPrompt{}.Method():    plain[fold.AnswerPrompt](),
	fold.CancelPrompt{}.Method():    plain[fold.CancelPrompt](),
	fold.SetModel{}.Method():        plain[fold.SetModel](),
	fold.SetEffort{}.Method():       plain[fold.SetEffort](),
	fold.Rename{}.Method():          plain[fold.Rename](),
	fold.AppendEvent{}.Method():     plain[fold.AppendEvent](),
	fold.ChildTurn{}.Method():       plain[fold.ChildTurn](),
	fold.ParentAnswer{}.Method():    plain[fold.ParentAnswer](),
	fold.CompleteCall{}.Method():    plain[fold.CompleteCall](),
	fold.ResolveCall{}.Method():     plain[fold.ResolveCall](),
	fold.RetryTurn{}.Method():       plain[fold.RetryTurn](),
	fold.ChildResolved{}.Method():   plain[fold.ChildResolved](),
	fold.WakeParent{}.Method():      plain[fold.WakeParent](),
	fold.SetApprovalMode{}.Method(): {encodeSetApprovalMode, decodeSetApprovalMode},
	fold.SetFactsIfUnset{}.Method(): {encodeSetFactsIfUnset, decodeSetFactsIfUnset},
}

// EncodeCommand prepares a command for another host.
func EncodeCommand(in fold.Intake) *Command {
	command := in.Command()
	encoded := &Command{ID: in.ID(), Method: command.Method(), Caller: in.Caller()}
	codecs[encoded.Method].encode(command, encoded)
	return encoded
}

// Decode returns what the receiver submits. The ledger takes it for the same command as the sender's.
func (c *Command) Decode() (fold.Intake, error) {
	codec, known := codecs[c.Method]
	if !known {
		return fold.Intake{}, ErrNewerRequest
	}
	command, err := codec.decode(c)
	if err != nil {
		return fold.Intake{}, ErrNewerRequest
	}
	in, err := fold.NewIntake(c.ID, command)
	return in.Under(c.Caller), err
}

// plain is the codec of a command whose fields all have keys.
func plain[C fold.Command]() commandCodec {
	return commandCodec{
		encode: func(from fold.Command, to *Command) { to.Payload = codec.Marshal(new(from.(C))) },
		decode: func(c *Command) (fold.Command, error) {
			var command C
			err := codec.UnmarshalStrict(c.Payload, &command)
			return command, err
		},
	}
}

func encodeSetApprovalMode(from fold.Command, to *Command) {
	command := from.(fold.SetApprovalMode)
	to.Payload, to.Client = codec.Marshal(&command), command.Client
}

func decodeSetApprovalMode(c *Command) (fold.Command, error) {
	command := fold.SetApprovalMode{Client: c.Client}
	err := codec.UnmarshalStrict(c.Payload, &command)
	return command, err
}

func encodeSetFactsIfUnset(from fold.Command, to *Command) {
	to.Payload = codec.Marshal(new(listFacts(from.(fold.SetFactsIfUnset).Plugins)))
}

func decodeSetFactsIfUnset(c *Command) (fold.Command, error) {
	var facts fold.Pins
	err := codec.UnmarshalStrict(c.Payload, &facts)
	return fold.SetFactsIfUnset{Plugins: groupFacts(facts)}, err
}

// listFacts lists every entry of plugins. That includes what [fold.Fact.Is] records
// about a value's type, since it decides whether the value agrees with a pin.
func listFacts(plugins fold.PluginOptions) (entries fold.Pins) {
	for _, plugin := range slices.Sorted(maps.Keys(plugins)) {
		for _, name := range slices.Sorted(maps.Keys(plugins[plugin])) {
			entries = append(entries, event.Pin{Plugin: plugin, Fact: name, Value: plugins[plugin][name]})
		}
	}
	return entries
}

// groupFacts returns what listFacts was given.
func groupFacts(entries fold.Pins) fold.PluginOptions {
	plugins := fold.PluginOptions{}
	for _, entry := range entries {
		if plugins[entry.Plugin] == nil {
			plugins[entry.Plugin] = fold.Facts{}
		}
		plugins[entry.Plugin][entry.Fact] = entry.Value
	}
	return plugins
}

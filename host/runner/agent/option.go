package agent

import (
	"encoding/json"
	"slices"
	"time"
)

// Option declares something about the calls of a tool. A tool that declares
// nothing runs at most once for each call, alone and in order. No option spares
// a call its approval: name the tool in [host.Policy]'s Allow for that.
type Option interface{ applyTo(*Tool) }

// With returns a copy of the tool that also has the given options.
func (t Tool) With(options ...Option) Tool {
	for _, option := range options {
		option.applyTo(&t)
	}
	return t
}

// trait is an option that takes no argument.
type trait int

const (
	// ReadOnly declares that a call changes nothing. Neighbouring read-only
	// calls run together, and one whose answer is lost runs again.
	ReadOnly trait = iota + 1
	// Idempotent declares that a second call under the same [Call.Key] has no
	// further effect. One whose answer is lost runs again under that key.
	Idempotent
	// Parallel lets the calls of a [Child] run beside those of neighbouring children that say the same.
	Parallel
)

func (o trait) applyTo(t *Tool) {
	switch o {
	case ReadOnly:
		t.ReadOnly = true
	case Idempotent:
		t.Idempotent = true
	case Parallel:
		t.parallel = true
	}
}

type optionFunc func(*Tool)

func (f optionFunc) applyTo(t *Tool) { f(t) }

// SameEffect names the arguments that identify a call's effect, such as the
// order of a refund. After a call whose outcome is unknown, one that agrees with
// it in these is a repeat however the rest is worded, and any other is free to run.
// Two spellings of one Go value agree, as those of a UUID do, if its type writes that value as JSON.
func SameEffect(arguments ...string) Option {
	return optionFunc(func(t *Tool) { t.SameEffect = arguments })
}

// Timeout bounds a call. When it has passed, the call's context ends and its
// outcome is unknown. A success that comes later still resolves that.
func Timeout(limit time.Duration) Option {
	return optionFunc(func(t *Tool) { t.Timeout = limit })
}

// Formerly gives the names that a tool had in earlier deploys. A call that was made
// under one of them, and perhaps approved, runs this tool. Keep them while such calls may be waiting.
func Formerly(names ...string) Option {
	return optionFunc(func(t *Tool) { t.formerNames = slices.Concat(t.formerNames, names) })
}

// AskIf has a person approve each call for which needsPerson is true. No mode, rule or grant
// covers such a call, and where nobody can be asked it is denied. It spares no other call
// its approval, so name the tool in [host.Policy]'s Allow too.
//
// In is the tool's input, or map[string]any. Arguments that do not fit it are asked about.
func AskIf[In any](needsPerson func(In) bool) Option {
	arguments := argumentsOf[In]("agent.AskIf")
	asks := func(args json.RawMessage) bool {
		in, err := arguments.Read(args)
		return err != nil || needsPerson(in)
	}
	return optionFunc(func(t *Tool) { t.askIf = append(slices.Clip(t.askIf), asks) })
}

// ApprovalTimeout is how long a person has to approve a call, in the place of the
// host's own limit. The call is then rejected, and the model is told that the request expired.
func ApprovalTimeout(limit time.Duration) Option {
	return optionFunc(func(t *Tool) { t.approvalTimeout = limit })
}

package fold

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/refold/refold/eventlog/event"
)

// RlmPluginID keys the facts of [RlmSessionConfig] in [PluginOptions].
const RlmPluginID event.PluginID = "rlm"

// RlmSessionConfig is a session's three RLM facts. A recursive language model (RLM)
// works by writing and running programs. Refold pins these facts, and runs no such program.
// A nil fact is not recorded, or not stated, which is not the same as its default.
type RlmSessionConfig struct {
	Dialect           *Dialect           `json:"dialect,omitzero"`
	FinalAnswerFormat *FinalAnswerFormat `json:"finalAnswerFormat,omitzero"`
	Termination       *Termination       `json:"termination,omitzero"`
}

// RlmFact names one of the three facts.
type RlmFact string

// The RLM facts.
const (
	DialectFact           RlmFact = "dialect"
	FinalAnswerFormatFact RlmFact = "finalAnswerFormat"
	TerminationFact       RlmFact = "termination"
)

var (
	dialectFact     = Fact[Dialect]{RlmPluginID, string(DialectFact)}
	formatFact      = Fact[FinalAnswerFormat]{RlmPluginID, string(FinalAnswerFormatFact)}
	terminationFact = Fact[Termination]{RlmPluginID, string(TerminationFact)}
)

// Dialect is the source language of a session. Refold guards it; a runner interprets it.
type Dialect string

// The dialects.
const (
	Lashlang   Dialect = "lashlang"
	TypeScript Dialect = "typescript"
)

// Valid reports whether d is one of the dialects.
func (d Dialect) Valid() bool { return d == Lashlang || d == TypeScript }

// FinalAnswerFormat says how the model should present its final answer.
type FinalAnswerFormat struct {
	Kind     FormatKind `json:"kind"`
	Guidance string     `json:"guidance,omitzero"` // with CustomFormat, and only then
}

// FormatKind is a type of FinalAnswerFormat.
type FormatKind string

// The formats.
const (
	Markdown      FormatKind = "markdown"
	RawFinalValue FormatKind = "rawFinalValue"
	CustomFormat  FormatKind = "custom"
)

// Termination says how a turn may complete.
type Termination struct {
	Kind   TerminationKind `json:"kind"`
	Schema json.RawMessage `json:"schema,omitempty"` // optional, with FinishRequired
}

// TerminationKind is a type of Termination.
type TerminationKind string

// The terminations.
const (
	Natural        TerminationKind = "natural"        // when the model stops
	FinishRequired TerminationKind = "finishRequired" // only with a value that the schema accepts
)

// Rlm reads the RLM facts as recorded.
func (p Pins) Rlm() RlmSessionConfig {
	return RlmSessionConfig{dialectFact.In(p), formatFact.In(p), terminationFact.In(p)}
}

// Facts states the facts that are not nil.
func (c RlmSessionConfig) Facts() Facts {
	facts := Facts{}
	if c.Dialect != nil {
		facts[dialectFact.Name] = marshalJSON(c.Dialect)
	}
	if c.FinalAnswerFormat != nil {
		facts[formatFact.Name] = marshalJSON(c.FinalAnswerFormat)
	}
	if c.Termination != nil {
		facts[terminationFact.Name] = marshalJSON(c.Termination)
	}
	return facts
}

// Options returns plugin options that hold Facts and nothing else.
func (c RlmSessionConfig) Options() PluginOptions { return PluginOptions{RlmPluginID: c.Facts()} }

// RunningDialect returns the dialect that a session with this config runs.
func (c RlmSessionConfig) RunningDialect() Dialect { return *cmp.Or(c.Dialect, new(Lashlang)) }

var rootRlmDefaults, childRlmDefaults = defaultRlmPins(Markdown), defaultRlmPins(RawFinalValue)

func defaultRlmPins(format FormatKind) Pins {
	return RlmSessionConfig{Dialect: new(Lashlang), FinalAnswerFormat: &FinalAnswerFormat{Kind: format}}.Options().pins()
}

// rlmDefaults fills what a first open left unstated. A session that has
// recorded any RLM fact gets none, so a reopen can never reset one.
func rlmDefaults(recorded, stated Pins, child bool) Pins {
	if slices.ContainsFunc(recorded, func(pin event.Pin) bool { return pin.Plugin == RlmPluginID }) {
		return nil
	}
	defaults := rootRlmDefaults
	if child {
		defaults = childRlmDefaults
	}
	return slices.DeleteFunc(slices.Clone(defaults), func(pin event.Pin) bool {
		_, taken := stated.find(pin.Plugin, pin.Fact)
		return taken
	})
}

func checkRlmFact(field string, pin event.Pin) error {
	// Keys are matched here because encoding/json would forgive their case, and a null.
	var members map[string]json.RawMessage
	_ = json.Unmarshal([]byte(pin.Value), &members)
	hasExactly := func(keys ...string) bool {
		return len(members) == len(keys) && !slices.ContainsFunc(keys, func(key string) bool {
			return members[key] == nil || string(members[key]) == "null"
		})
	}
	var valid bool
	var want string
	switch c := (Pins{pin}).Rlm(); RlmFact(pin.Fact) {
	case DialectFact:
		valid = c.Dialect != nil && c.Dialect.Valid()
		want = `must be "lashlang" or "typescript"`
	case FinalAnswerFormatFact:
		f := c.FinalAnswerFormat
		valid = f != nil && ((f.Kind == Markdown || f.Kind == RawFinalValue) && hasExactly("kind") ||
			f.Kind == CustomFormat && f.Guidance != "" && hasExactly("kind", "guidance"))
		want = `must be {"kind":"markdown"}, {"kind":"rawFinalValue"} or {"kind":"custom","guidance":TEXT}`
	case TerminationFact:
		t := c.Termination
		valid = t != nil && (t.Kind == Natural && hasExactly("kind") || t.Kind == FinishRequired && (hasExactly("kind") || hasExactly("kind", "schema")))
		want = `must be {"kind":"natural"} or {"kind":"finishRequired"}, the latter with an optional "schema"`
	default:
		want = "is unknown: the facts are dialect, finalAnswerFormat and termination"
	}
	if !valid {
		return &InvalidError{field, want}
	}
	return nil
}

// Allows reports whether turns that end as other says also end as t demands.
func (t Termination) Allows(other Termination) bool {
	sameSchema := canonicalJSON(event.JSON(t.Schema)) == canonicalJSON(event.JSON(other.Schema))
	return t.Kind == other.Kind && (len(t.Schema) == 0 || sameSchema)
}

// Validator compiles the schema into a check of a finish value. The schema
// must stand alone: it can refer to no file and no URL.
func (t Termination) Validator() (func(value event.JSON) error, error) {
	const name = "refold:///termination.json"
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{})
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader([]byte(cmp.Or(string(t.Schema), "true"))))
	if err == nil {
		err = compiler.AddResource(name, document)
	}
	var schema *jsonschema.Schema
	if err == nil {
		schema, err = compiler.Compile(name)
	}
	if err != nil {
		return nil, &InvalidError{"the termination schema", "must be a JSON Schema with no outside reference: " + Clean(err.Error(), 1<<10)}
	}
	return func(text event.JSON) error {
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader([]byte(text)))
		if err != nil {
			return err
		}
		return schema.Validate(value)
	}, nil
}

// RlmSessionConfigConflict reports a statement that differs from a pinned RLM
// fact. Recorded and Requested each hold only that fact.
type RlmSessionConfigConflict struct {
	Fact                RlmFact
	Recorded, Requested RlmSessionConfig
}

func newRlmConflict(recorded event.Pin, requested event.JSON) *RlmSessionConfigConflict {
	stated := event.Pin{Plugin: recorded.Plugin, Fact: recorded.Fact, Value: requested}
	return &RlmSessionConfigConflict{RlmFact(recorded.Fact), Pins{recorded}.Rlm(), Pins{stated}.Rlm()}
}

// Values returns the recorded and the requested value as JSON.
func (e *RlmSessionConfigConflict) Values() (recorded, requested event.JSON) {
	return e.Recorded.Facts()[string(e.Fact)], e.Requested.Facts()[string(e.Fact)]
}

// Error is the only prose for a refused RLM pin. Match the type, not these words.
func (e *RlmSessionConfigConflict) Error() string {
	recorded, requested := e.Values()
	return fmt.Sprintf("this session's %s is pinned to %.200s and cannot become %.200s: state the pinned value or none, or start a new session",
		e.Fact, recorded, requested)
}

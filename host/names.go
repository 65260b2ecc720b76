package host

import (
	"github.com/google/uuid"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// ID is a UUID that names a session, command, turn, item or request.
type ID = event.ID

// NewID returns a fresh id for a command. Keep it for as long as you may retry the command.
func NewID() ID { return uuid.Must(uuid.NewV7()) }

// SessionFor returns the id of the session that a start or fork makes under a command id, if it names none.
func SessionFor(command ID) ID { return fold.SessionFor(command) }

// ParseID reads an id in its 36-character form.
func ParseID(text string) (ID, error) { return event.ParseID(text) }

// How sessions are configured.
type (
	// Policy is a host's starting Mode, its Ceiling, and the tool names or globs that it Allows unasked.
	//
	//	type Policy struct {
	//		Mode    event.Mode // that sessions start in; default promptUnmatched
	//		Ceiling event.Mode // default Mode
	//		Allow   []string   // tool names or globs that count as covered
	//	}
	Policy = fold.Policy
	// Mode says what happens to a call that no rule or grant covers.
	Mode = event.Mode
	// Settings are a session's TurnBudget, Prompt layer and Generation options. An open replaces those that it states.
	//
	//	type Settings struct {
	//		TurnBudget int     // model calls in one turn
	//		Prompt     *string // the host's layer of the system prompt
	//		Generation *Generation
	//	}
	Settings = event.Settings
	// Generation is a session's Temperature, TopP and MaxTokens.
	//
	//	type Generation struct {
	//		Temperature *float64
	//		TopP        *float64
	//		MaxTokens   int
	//	}
	Generation = event.Generation
	// Labels are pinned keys and values by which sessions are found: Labels{"tenant": "north"}.
	Labels = fold.Labels
	// PluginOptions states pinned facts, by plugin.
	PluginOptions = fold.PluginOptions
	// Fact declares a pinned fact: region := Fact[string]{Plugin: "acme", Name: "region"}.
	// State it with region.Options(value), and read it with region.In(summary.Pins).
	//
	//	type Fact struct {
	//		Plugin event.PluginID
	//		Name   string
	//	}
	Fact[T any] = fold.Fact[T]
	// RlmSessionConfig is a session's three RLM facts. State them with its Options method.
	//
	//	type RlmSessionConfig struct {
	//		Dialect           *Dialect
	//		FinalAnswerFormat *FinalAnswerFormat
	//		Termination       *Termination
	//	}
	RlmSessionConfig = fold.RlmSessionConfig
)

// The approval modes.
const (
	AllowAll        = event.AllowAll        // an uncovered call runs
	PromptUnmatched = event.PromptUnmatched // a person is asked
	DenyUnmatched   = event.DenyUnmatched   // it is rejected
	OnRequest       = event.OnRequest       // a person is asked, unless the call is routine
)

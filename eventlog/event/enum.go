package event

import "github.com/refold/refold/eventlog/codec"

// CheckEnums returns a [*codec.EnumError] if a field of e that has a fixed set of values holds another.
func CheckEnums(e Event) error {
	if ended, ok := e.(*TurnEnded); ok && (ended.Terminal == InProgress || ended.Terminal == Rejected) {
		return &codec.EnumError{Key: "terminal", Value: string(ended.Terminal)}
	}
	return kinds[e.Kind()].schema.CheckEnums(e, codec.UnsetIfOptional)
}

// Valid reports whether t is one of the types of item.
func (t ItemType) Valid() bool {
	return t == UserMessage || t == AgentMessage || t == Reasoning || t == ToolCall || t == Compaction
}

// Valid reports whether s is one of the statuses.
func (s Status) Valid() bool {
	return s == InProgress || s == Completed || s == Failed || s == Cancelled || s == Rejected
}

// Valid reports whether r is one of the roles.
func (r Role) Valid() bool { return r == User || r == Assistant || r == Engine }

// Valid reports whether s is one of the sources of a mode.
func (s ModeSource) Valid() bool { return s == FromStartup || s == FromReplay || s == FromReconfigure }

// Valid reports whether d is one of the decisions.
func (d Decision) Valid() bool { return d == Approved || d == ApprovedForSession || d == Abort }

// Valid reports whether o is one of the outcomes of a prompt.
func (o PromptOutcome) Valid() bool { return o == Answered || o == Declined || o == Interrupted }

// Valid reports whether o is one of the outcomes of a command.
func (o Outcome) Valid() bool {
	switch o {
	case MissingRun, InvalidTarget, RunActive, AlreadyTerminal, AboveCeiling, RlmConfigConflict,
		FactConflict, CommandIDConflict, SessionIDConflict, NotPairedInterrupt, NotFailed:
		return true
	}
	return !o.Rejected()
}

// Valid reports whether k is one of the ways in which a turn fails.
func (k ErrorKind) Valid() bool {
	switch k {
	case StepLimit, ConfigError, ModelError, AuthRequired, EnvironmentError, LogError,
		ContextOverflow, ReasoningReplayRefused, MCPLinkError:
		return true
	}
	return false
}

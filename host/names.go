package host

import (
	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/projections"
)

// ID is a UUID that names a session, command, turn, item or request.
type ID = event.ID

// NewID returns a fresh id for a command. Keep it for as long as you may retry the command.
func NewID() ID { return uuid.Must(uuid.NewV7()) }

// SessionFor returns the id of the session that a start or fork makes under a command id, if it names none.
func SessionFor(command ID) ID { return fold.SessionFor(command) }

// The commands of [Session.Submit]. Package fold has their rules.
type (
	Command         = fold.Command
	StartTurn       = fold.StartTurn
	Steer           = fold.Steer
	Interrupt       = fold.Interrupt
	Cancel          = fold.Cancel
	Unqueue         = fold.Unqueue
	Compact         = fold.Compact
	DecideApproval  = fold.DecideApproval
	AnswerPrompt    = fold.AnswerPrompt
	CancelPrompt    = fold.CancelPrompt
	SetApprovalMode = fold.SetApprovalMode
	SetModel        = fold.SetModel
	SetEffort       = fold.SetEffort
	SetFactsIfUnset = fold.SetFactsIfUnset
	Rename          = fold.Rename
)

// What commands carry and what sessions give back.
type (
	Input     = event.Input
	Ack       = fold.Ack
	Reply     = fold.Reply
	Policy    = fold.Policy
	Summary   = projections.Summary
	Cursor    = projections.Cursor
	ViewEvent = projections.ViewEvent
)

// Pinned facts.
type (
	PluginOptions    = fold.PluginOptions
	RlmSessionConfig = fold.RlmSessionConfig
)

// Errors of the layers below that an embedder is likely to handle.
type (
	Rejection                = fold.Rejection
	RlmSessionConfigConflict = fold.RlmSessionConfigConflict
	NotFoundError            = eventlog.NotFoundError
	InUseError               = eventlog.InUseError
	CorruptError             = eventlog.CorruptError
)

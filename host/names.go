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

// These are the types of the layers below that most embedders need. Their own packages document them.
type (
	// Command is any of the commands that follow, for [Session.Submit].
	Command = fold.Command
	// StartTurn submits input as a turn.
	StartTurn = fold.StartTurn
	// Steer adds input to the running turn.
	Steer = fold.Steer
	// Cancel ends the running turn.
	Cancel = fold.Cancel
	// Interrupt is Cancel that can take the prompt back.
	Interrupt = fold.Interrupt
	// Unqueue withdraws a waiting turn.
	Unqueue = fold.Unqueue
	// Compact has the model's context summarised.
	Compact = fold.Compact
	// DecideApproval settles the pending approval.
	DecideApproval = fold.DecideApproval
	// AnswerPrompt answers the pending prompt.
	AnswerPrompt = fold.AnswerPrompt
	// CancelPrompt declines the pending prompt.
	CancelPrompt = fold.CancelPrompt
	// SetApprovalMode selects a mode within the ceiling.
	SetApprovalMode = fold.SetApprovalMode
	// SetModel selects the model.
	SetModel = fold.SetModel
	// SetEffort selects the reasoning effort.
	SetEffort = fold.SetEffort
	// SetFactsIfUnset is the guarded write of pinned facts.
	SetFactsIfUnset = fold.SetFactsIfUnset
	// Rename names a stored session.
	Rename = fold.Rename

	// Input is what a user submits.
	Input = event.Input
	// Ack is a command's answer.
	Ack = fold.Ack
	// Reply is how a [Runner]'s model call ended.
	Reply = fold.Reply
	// Policy is a host's approval mode, ceiling and allow rules.
	Policy = fold.Policy
	// PluginOptions states pinned facts, by plugin.
	PluginOptions = fold.PluginOptions
	// Labels are pinned keys and values by which sessions are found.
	Labels = fold.Labels
	// RlmSessionConfig is a session's three RLM facts.
	RlmSessionConfig = fold.RlmSessionConfig
	// Summary describes a session without its transcript.
	Summary = projections.Summary
	// ViewEvent is a logged fact or a streamed delta.
	ViewEvent = projections.ViewEvent
	// Cursor is a place among a session's view events.
	Cursor = projections.Cursor

	// Rejection is a command's lasting answer when that is no.
	Rejection = fold.Rejection
	// RlmSessionConfigConflict is the cause of a Rejection by a pinned RLM fact.
	RlmSessionConfigConflict = fold.RlmSessionConfigConflict
	// NotFoundError reports a session that does not exist.
	NotFoundError = eventlog.NotFoundError
	// InUseError reports a session that another host has loaded.
	InUseError = eventlog.InUseError
	// CorruptError reports a damaged log.
	CorruptError = eventlog.CorruptError
)

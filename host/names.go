package host

import (
	"github.com/google/uuid"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// ID is a UUID that names a session, command, turn, item or request.
type ID = event.ID

// NewID returns a fresh id for a command. Keep it for as long as you may retry the command.
func NewID() ID { return uuid.Must(uuid.NewV7()) }

// SessionFor returns the id of the session that a start or fork makes under a command id, if it names none.
func SessionFor(command ID) ID { return fold.SessionFor(command) }

// The commands, for [Host.Submit] and [Session.Submit].
type (
	// Command is any of the commands that follow.
	Command = fold.Command
	// Ack is a command's answer. It reports admission, not completion: pass its Subject to [Host.Await].
	Ack = fold.Ack

	// StartTurn submits input as a turn: StartTurn{Input: Input{Text: "hello"}}. IfBusy says what happens if one is running.
	StartTurn = fold.StartTurn
	// Input is what a user submits: Text, Images, and optionally a Display text that only transcripts show.
	Input = event.Input
	// Image is a picture in an [Input]: its MediaType and Data.
	Image = event.Image
	// Steer adds Input to the running Turn, which the model reads at its next call.
	Steer = fold.Steer
	// Cancel ends the named Turn, or with none whatever is running.
	Cancel = fold.Cancel
	// Interrupt is Cancel that can take the prompt back, with Retract.
	Interrupt = fold.Interrupt
	// Unqueue withdraws a Turn that has not started.
	Unqueue = fold.Unqueue
	// Withdraw takes a Turn back whether or not it has started: it is Unqueue, or else Cancel.
	Withdraw = fold.Withdraw
	// Compact has the model's context summarised, once no turn is running.
	Compact = fold.Compact

	// DecideApproval settles the pending approval: DecideApproval{Approval: id, Choice: AllowOnce}.
	// By names who decided, Args replaces the call's arguments, and Feedback tells the model why not.
	DecideApproval = fold.DecideApproval
	// Choice is [AllowOnce], [AllowSession] or [Abort].
	Choice = fold.Choice
	// AnswerPrompt gives the pending Prompt one of its Answers for each question.
	AnswerPrompt = fold.AnswerPrompt
	// Answer answers the Question with that id, with exactly one of Label, Labels and Text.
	Answer = event.Answer
	// CancelPrompt declines the pending Prompt. The turn goes on.
	CancelPrompt = fold.CancelPrompt

	// SetApprovalMode selects a Mode within the ceiling.
	SetApprovalMode = fold.SetApprovalMode
	// SetModel selects the Model for later calls.
	SetModel = fold.SetModel
	// SetEffort selects the reasoning Effort, such as "high".
	SetEffort = fold.SetEffort
	// SetFactsIfUnset pins the facts in Plugins that the session has not pinned, and is rejected if one differs.
	SetFactsIfUnset = fold.SetFactsIfUnset
	// Rename gives a stored session a Name.
	Rename = fold.Rename

	// EventType declares a custom event: refunded := EventType[Refund]{Name: "refunded"}. Submit
	// refunded.With(value) to append one, and read them with [Fold] or refunded.In(e.Fact).
	EventType[T any] = fold.EventType[T]
)

// The choices of a [DecideApproval].
const (
	AllowOnce    = fold.AllowOnce
	AllowSession = fold.AllowSession // also allows this tool for the rest of the session
	Abort        = fold.Abort        // the call does not run, and the turn goes on
)

// What a [StartTurn] does if a turn is running.
const (
	IfBusyQueue   = fold.IfBusyQueue
	IfBusySteer   = fold.IfBusySteer
	IfBusyReplace = fold.IfBusyReplace
)

// How sessions are configured.
type (
	// Policy is a host's starting Mode, its Ceiling, and the tool names or globs that it Allows unasked.
	Policy = fold.Policy
	// Mode says what happens to a call that no rule or grant covers.
	Mode = event.Mode
	// Settings are a session's TurnBudget, Prompt layer and Generation options. An open replaces those that it states.
	Settings = event.Settings
	// Generation is a session's Temperature, TopP and MaxTokens.
	Generation = event.Generation
	// Labels are pinned keys and values by which sessions are found: Labels{"tenant": "north"}.
	Labels = fold.Labels
	// PluginOptions states pinned facts, by plugin.
	PluginOptions = fold.PluginOptions
	// Fact declares a pinned fact: region := Fact[string]{Plugin: "acme", Name: "region"}.
	// State it with region.Options(value), and read it with region.In(summary.Pins).
	Fact[T any] = fold.Fact[T]
	// RlmSessionConfig is a session's three RLM facts. State them with its Options method.
	RlmSessionConfig = fold.RlmSessionConfig
)

// The approval modes.
const (
	AllowAll        = event.AllowAll        // an uncovered call runs
	PromptUnmatched = event.PromptUnmatched // a person is asked
	DenyUnmatched   = event.DenyUnmatched   // it is rejected
	OnRequest       = event.OnRequest       // a person is asked, unless the call is routine
)

// What is read from a session.
type (
	// View is a session at one moment. It holds no lease and needs no closing. Package stored documents its methods.
	View = stored.View
	// ModelRequest is what a model was sent at one step: its System prompt, Tools and Messages.
	ModelRequest = stored.ModelRequest
	// TurnResult is a turn's [TurnEnded], and its last completed agent message as the Answer.
	TurnResult = stored.TurnResult
	// Request is the Approval or the Prompt that a turn waits for.
	Request = stored.Request
	// RunningTurn is the turn that a session is in: its ID, Steps, Usage, open Calls and Pool.
	RunningTurn = stored.RunningTurn
	// QueuedTurn is the ID and Input of a turn that has not started.
	QueuedTurn = stored.QueuedTurn
	// PruneOptions says how many turns [Host.Prune] keeps, in KeepTurns, and whether it is a DryRun.
	PruneOptions = stored.PruneOptions
	// PruneReport counts the Turns that a prune dropped, and the bytes that it could not yet free.
	PruneReport = stored.PruneReport
	// Repaired names the Session that [Host.Repair] made, and says what was Lost.
	Repaired = stored.Repaired

	// Summary describes a session without its transcript: its Session id, Name, Preview, Turns, Updated time and Labels().
	Summary = projections.Summary
	// Cursor is a place among a session's view events. Keep its String, and read that with [ParseCursor].
	Cursor = projections.Cursor
	// ViewEvent is a Cursor and either a Delta of streamed text or a logged Fact. Switch
	// on the Fact's type, which is a pointer to one of the events that follow, or another.
	ViewEvent = projections.ViewEvent
	// Entry is an [Item] of a transcript, and its Time.
	Entry = projections.Entry
	// Item is a message, a tool call or a compaction: its Type, Status and Text, and a tool's Call.
	Item = event.Item
	// JSON is the text of one JSON value, such as a call's arguments.
	JSON = event.JSON
	// Usage counts Input, Output, Cached and Reasoning tokens.
	Usage = event.Usage
	// Reply is how a [Runner]'s model call ended: with Calls to make, or none to end the turn.
	Reply = fold.Reply

	// TurnStarted opens a Turn.
	TurnStarted = event.TurnStarted
	// TurnEnded has a Turn's Terminal status, its Usage, and an Error if it failed.
	TurnEnded = event.TurnEnded
	// ItemStarted opens an [Item].
	ItemStarted = event.ItemStarted
	// ItemEnded is a whole [Item], with its final status and text.
	ItemEnded = event.ItemEnded
	// ApprovalRequested parks a turn until its Approval of a Call is decided.
	ApprovalRequested = event.ApprovalRequested
	// ApprovalResolved is an Approval's Decision, and By whom it was made.
	ApprovalResolved = event.ApprovalResolved
	// PromptRequested parks a turn until the Questions of its Call are answered.
	PromptRequested = event.PromptRequested
	// PromptSettled is a Prompt's Outcome.
	PromptSettled = event.PromptSettled
)

// ParseID reads an id in its 36-character form.
func ParseID(text string) (ID, error) { return event.ParseID(text) }

// ParseCursor reads what a [Cursor]'s String returned.
func ParseCursor(text string) (Cursor, error) { return projections.ParseCursor(text) }

// The statuses of a turn or an [Item].
const (
	InProgress = event.InProgress
	Completed  = event.Completed
	Failed     = event.Failed
	Cancelled  = event.Cancelled
	Rejected   = event.Rejected
)

// The types of [Item].
const (
	UserMessage    = event.UserMessage
	AgentMessage   = event.AgentMessage
	Reasoning      = event.Reasoning
	ToolCall       = event.ToolCall
	CompactionItem = event.Compaction
)

// The errors of the layers below. Each is used as a pointer, with [errors.As].
type (
	// Rejection is a command's lasting answer when that is no. Its Reason says why.
	Rejection = fold.Rejection
	// CeilingError is the cause of a Rejection of a mode.
	CeilingError = fold.CeilingError
	// FactConflict is the cause of a Rejection by a label or another pinned fact.
	FactConflict = fold.FactConflict
	// RlmSessionConfigConflict is the cause of a Rejection by a pinned RLM fact.
	RlmSessionConfigConflict = fold.RlmSessionConfigConflict
	// InvalidError reports a value that no session would take.
	InvalidError = fold.InvalidError
	// RequestError reports a decision or an answer that does not fit the pending request, or comes second.
	RequestError = fold.RequestError
	// BackpressuredError reports a session that is too far behind. Retry later.
	BackpressuredError = fold.BackpressuredError
	// OverloadedError reports an ephemeral host whose memory limit is reached.
	OverloadedError = fold.OverloadedError
	// TurnError says why a turn failed.
	TurnError = event.TurnError
	// CursorError reports a cursor that the session never gave out.
	CursorError = projections.CursorError

	// PoolError reports a Session whose unfinished work is another Pool's.
	PoolError = fold.PoolError
	// TruncatedError reports a read of events that were evicted or pruned. Reading forward from Earliest gives all that is kept.
	TruncatedError = stored.TruncatedError
	// RequestNotFoundError reports a Step of a Turn whose request to the model the log does not have.
	RequestNotFoundError = stored.RequestNotFoundError
	// TurnNotFoundError reports a Turn that has not ended in the part of the session that is kept.
	TurnNotFoundError = stored.TurnNotFoundError
	// NotLoadedError reports a Session that is not open in this host, or no longer.
	NotLoadedError = loop.NotLoadedError
	// AppendError reports a commit that may or may not have been stored, and that has closed its Session. Submit again under the same id.
	AppendError = loop.AppendError

	// NotFoundError reports a session that does not exist.
	NotFoundError = eventlog.NotFoundError
	// InUseError reports a session that another host has loaded.
	InUseError = eventlog.InUseError
	// LeaseLostError reports a session that this host no longer holds.
	LeaseLostError = eventlog.LeaseLostError
	// LimitError reports a store that can open no more sessions just now.
	LimitError = eventlog.LimitError
	// StorageError reports a failure of the disk or the database.
	StorageError = eventlog.StorageError
	// CorruptError reports a damaged log.
	CorruptError = eventlog.CorruptError
)

// The reasons of a [Rejection].
const (
	MissingRun        = event.MissingRun        // no turn is running
	InvalidTarget     = event.InvalidTarget     // another turn is
	RunActive         = event.RunActive         // the turn to unqueue has started
	AlreadyTerminal   = event.AlreadyTerminal   // the turn has ended
	AboveCeiling      = event.AboveCeiling      // see [CeilingError]
	CommandIDConflict = event.CommandIDConflict // the id was used with another payload
	SessionIDConflict = event.SessionIDConflict // another start made that session
)

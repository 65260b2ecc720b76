package host

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// The commands, for [Host.Submit] and [Session.Submit].
type (
	// Command is any of the commands that follow.
	Command = fold.Command
	// Ack is a command's answer. It reports admission, not completion: pass its Subject to [Host.Await].
	//
	//	type Ack struct {
	//		Outcome  event.Outcome
	//		Subject  event.ID        // the turn, approval or prompt concerned
	//		Mode     event.ModeState // after SetApprovalMode
	//		Name     string          // after Rename
	//		Pins     Pins            // after SetFactsIfUnset
	//		Replayed bool            // the command was seen before, and nothing new happened
	//	}
	Ack = fold.Ack

	// StartTurn submits input as a turn: StartTurn{Input: Input{Text: "hello"}}. IfBusy says what happens if one is running.
	//
	//	type StartTurn struct {
	//		Input       event.Input
	//		IfBusy      IfBusy
	//		Effort      event.Effort  // for this turn only
	//		Workspace   string        // Workspace, if set, is where the session works from this turn on.
	//		Earlier     []event.Input // Earlier are further messages of the user's, which come before Input.
	//		Page        event.Page    // Page is the client's own tools and context, for this turn only.
	//		PageResults []PageResult  // PageResults answer the running turn's calls, as in UpdatePage.
	//		Replaces    *Replacement  // Replaces, if set, puts the new turn in the place of an earlier one and of all after that.
	//	}
	StartTurn = fold.StartTurn
	// Input is what a user submits: Text, Images, and optionally a Display text that only transcripts show.
	//
	//	type Input struct {
	//		Text    string
	//		Display string // shown in transcripts, never to the model
	//		Images  []Image
	//		Origin  Origin
	//	}
	Input = event.Input
	// Image is a picture in an [Input]: its MediaType and Data.
	//
	//	type Image struct {
	//		MediaType string
	//		Data      []byte
	//		Width     int
	//		Height    int
	//	}
	Image = event.Image
	// Steer adds Input to the running Turn, which the model reads at its next call.
	//
	//	type Steer struct {
	//		Turn  event.ID
	//		Input event.Input
	//	}
	Steer = fold.Steer
	// Cancel ends the named Turn, or with none whatever is running.
	//
	//	type Cancel struct {
	//		Turn    event.ID
	//		Retract bool   // Retract is rejected as event.NotPairedInterrupt: only an Interrupt can take a prompt back.
	//		By      string // who cancels, for the log
	//	}
	Cancel = fold.Cancel
	// Interrupt is Cancel that can take the prompt back, with Retract.
	//
	//	type Interrupt struct {
	//		Turn    event.ID
	//		Retract bool
	//		By      string // who interrupts, for the log
	//	}
	Interrupt = fold.Interrupt
	// Unqueue withdraws a Turn that has not started.
	//
	//	type Unqueue struct {
	//		Turn event.ID
	//		By   string // who withdraws it, for the log
	//	}
	Unqueue = fold.Unqueue
	// Withdraw takes a Turn back whether or not it has started: it is Unqueue, or else Cancel.
	//
	//	type Withdraw struct {
	//		Turn event.ID
	//		By   string // who withdraws it, for the log
	//	}
	Withdraw = fold.Withdraw
	// Compact has the model's context summarised, once no turn is running.
	//
	//	type Compact struct {
	//		Turn event.ID // if set, the session must have had this turn
	//	}
	Compact = fold.Compact

	// DecideApproval settles the pending approval: DecideApproval{Approval: id, Choice: AllowOnce}.
	// By names who decided, Args replaces the call's arguments, and Feedback tells the model why not.
	//
	//	type DecideApproval struct {
	//		Approval    event.ID
	//		Choice      Choice
	//		Feedback    string      // for the model, with Abort only
	//		By          string      // By names who decided, for the log.
	//		Args        event.JSON  // Args, if set, is a JSON object that replaces the call's arguments.
	//		Requirement Requirement // Requirement is the stage being decided.
	//	}
	DecideApproval = fold.DecideApproval
	// Choice is [AllowOnce], [AllowSession] or [Abort].
	Choice = fold.Choice
	// AnswerPrompt gives the pending Prompt one of its Answers for each question.
	//
	//	type AnswerPrompt struct {
	//		Prompt  event.ID
	//		Answers []event.Answer
	//		By      string // who answers, for the log
	//	}
	AnswerPrompt = fold.AnswerPrompt
	// Answer answers the Question with that id, with exactly one of Label, Labels and Text.
	//
	//	type Answer struct {
	//		Question string
	//		Label    string
	//		Labels   []string
	//		Text     string
	//		Note     string
	//	}
	Answer = event.Answer
	// CancelPrompt declines the pending Prompt. The turn goes on.
	//
	//	type CancelPrompt struct {
	//		Prompt event.ID
	//		Reason string
	//		By     string // who declines, for the log
	//	}
	CancelPrompt = fold.CancelPrompt

	// CompleteCall gives a deferred Call its Result, on any replica: CompleteCall{Call: key, Result: "passed"}. Failed makes that an error.
	//
	//	type CompleteCall struct {
	//		Call   event.ID // its key, which is its item's id
	//		Result string
	//		Images []event.Image
	//		Failed bool   // Result is the job's error
	//		By     string // who gives the result, for the log
	//	}
	CompleteCall = fold.CompleteCall
	// ResolveCall says whether a Call whose outcome is unknown Happened, with its Result if it did, and By whom that was found out.
	//
	//	type ResolveCall struct {
	//		Call     event.ID
	//		Happened bool
	//		Result   string // what came of it, if it happened
	//		By       string // who resolves it, for the log
	//	}
	ResolveCall = fold.ResolveCall
	// RetryTurn starts a turn that carries on the last one, which must have failed. It adds no prompt.
	//
	//	type RetryTurn struct {
	//		Turn event.ID // if set, the last turn must be this one
	//		By   string   // who asks, for the log
	//	}
	RetryTurn = fold.RetryTurn

	// SetApprovalMode selects a Mode within the ceiling.
	//
	//	type SetApprovalMode struct {
	//		Mode   event.Mode
	//		Client string // for the audit fact; a retry may come from another
	//	}
	SetApprovalMode = fold.SetApprovalMode
	// SetModel selects the Model for later calls.
	//
	//	type SetModel struct {
	//		Model    string
	//		Provider string
	//	}
	SetModel = fold.SetModel
	// SetEffort selects the reasoning Effort, such as "high".
	//
	//	type SetEffort struct {
	//		Effort event.Effort
	//	}
	SetEffort = fold.SetEffort
	// SetFactsIfUnset pins the facts in Plugins that the session has not pinned, and is rejected if one differs.
	//
	//	type SetFactsIfUnset struct {
	//		Plugins PluginOptions
	//	}
	SetFactsIfUnset = fold.SetFactsIfUnset
	// Rename gives a stored session a Name.
	//
	//	type Rename struct {
	//		Name string
	//	}
	Rename = fold.Rename

	// EventType declares a custom event: refunded := EventType[Refund]{Name: "refunded"}. Submit
	// refunded.With(value) to append one, and read them with [Fold] or refunded.In(e.Fact).
	//
	//	type EventType struct {
	//		Name string
	//	}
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

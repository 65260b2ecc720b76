package host

import "github.com/refold/refold/eventlog/event"

// The facts that a caller is most likely to handle. Package event has them all.
type (
	// Item is a message, a tool call or a compaction: its Type, Status and Text, and a tool's Call.
	//
	//	type Item struct {
	//		ID             ID
	//		Turn           ID
	//		Type           ItemType
	//		Status         Status
	//		Revision       int
	//		Step           int    // the model call of its turn that made it, from 1
	//		Text           string // Text is a message, a tool call's result as the model sees it, or a compaction's summary.
	//		Failure        string // why it did not complete
	//		Command        ID     // User messages.
	//		Display        string
	//		Images         []Image
	//		Steered        bool
	//		Retracted      bool
	//		Origin         Origin
	//		Call           *Call // Tool calls.
	//		Approval       ID
	//		Index          int  // among the calls of its reply, from 0
	//		Edited         bool // Edited says that a person replaced the model's arguments with those in Call.
	//		OutcomeUnknown bool // OutcomeUnknown says that the call may have had its effect, and that no result was recorded.
	//		NoEffect       bool // NoEffect says that the call was permitted, and is known not to have run.
	//		Unsettled      bool // Unsettled says that the call was stopped, and that its child or its tool has yet to say what it did.
	//		Through        Seq  // Through is the last event that a compaction summarises.
	//	}
	Item = event.Item

	// TurnStarted opens a Turn.
	//
	//	type TurnStarted struct {
	//		Turn      ID
	//		Effort    Effort
	//		Continues bool   // Continues says that the turn outlives its host: the next load carries it on.
	//		Pool      string // Pool names the hosts that carry a continuing turn on without being asked.
	//		Retries   ID     // Retries is the failed turn that this one carries on.
	//		Caller    Trace  // Caller is the span that the turn is traced under, if it has one.
	//	}
	TurnStarted = event.TurnStarted
	// TurnEnded has a Turn's Terminal status, its Usage, and an Error if it failed.
	//
	//	type TurnEnded struct {
	//		Turn       ID
	//		Terminal   Status
	//		Reason     string
	//		Error      *TurnError
	//		Usage      *Usage
	//		DurationMs int64
	//	}
	TurnEnded = event.TurnEnded
	// ItemStarted opens an [Item].
	ItemStarted = event.ItemStarted
	// ItemEnded is a whole [Item], with its final status and text.
	ItemEnded = event.ItemEnded
	// ApprovalRequested parks a turn until its Approval of a Call is decided.
	//
	//	type ApprovalRequested struct {
	//		Approval ID
	//		Turn     ID
	//		Item     ID
	//		Call     Call
	//		Repeat   bool     // Repeat says that the call was cut short, and would run again under the same key.
	//		Child    ID       // Child is set if the request comes from the child session that Item runs.
	//		Due      Time     // Due, if set, is when the request expires.
	//		Warning  *Warning // Warning is set if the guard asks.
	//	}
	ApprovalRequested = event.ApprovalRequested
	// ApprovalResolved is an Approval's Decision, and By whom it was made.
	//
	//	type ApprovalResolved struct {
	//		Approval ID
	//		Turn     ID
	//		Item     ID
	//		Decision Decision
	//		Command  ID
	//		By       string // who decided, as the client named them
	//		Args     JSON   // replace the call's arguments
	//		Feedback string // for the model, with Abort
	//		Expired  bool   // nobody decided in time
	//	}
	ApprovalResolved = event.ApprovalResolved
	// PromptRequested parks a turn until the Questions of its Call are answered.
	//
	//	type PromptRequested struct {
	//		Prompt ID
	//		Turn   ID
	//		Item   ID
	//		Call   Call
	//		Child  ID   // Child is set if the questions come from the child session that Item runs.
	//		Due    Time // Due, if set, is when the request expires.
	//	}
	PromptRequested = event.PromptRequested
	// PromptSettled is a Prompt's Outcome.
	//
	//	type PromptSettled struct {
	//		Prompt  ID
	//		Outcome PromptOutcome
	//		Answers []Answer
	//		Reason  string
	//		Command ID
	//		By      string // who answered, as the client named them
	//		Expired bool   // it is Declined because nobody answered in time
	//	}
	PromptSettled = event.PromptSettled
	// WaitBegan says what a Turn, or one call Item of it, waits For, and when that is Due.
	//
	//	type WaitBegan struct {
	//		Turn      ID
	//		Item      ID // the call that waits; zero if all does
	//		For       WaitKind
	//		Due       Time // zero if only an answer ends it
	//		Reason    string
	//		Failed    bool // Failed says that an attempt has failed, so the wait counts toward the limits on trying again.
	//		Lost      bool // Lost says that the call has started, and that its answer was lost.
	//		Reconcile bool // Reconcile says that the tool is then asked what happened.
	//	}
	WaitBegan = event.WaitBegan
	// WaitEnded ends the wait of a Turn or an Item.
	//
	//	type WaitEnded struct {
	//		Turn ID
	//		Item ID
	//	}
	WaitEnded = event.WaitEnded
	// CallResolved says what became of a Call whose outcome was unknown.
	//
	//	type CallResolved struct {
	//		Call      PastCall // now Happened or NotHappened
	//		Result    string
	//		Resolver  Resolver
	//		By        string // who, as the client named them
	//		Overrides bool   // Overrides says that the call had been resolved as not having happened, so it may have been repeated since.
	//	}
	CallResolved = event.CallResolved
)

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

// What a turn can wait for.
const (
	ForApproval = event.ForApproval
	ForQuestion = event.ForQuestion
	ForCall     = event.ForCall  // the result of a deferred call
	ForTimer    = event.ForTimer // the end of a tool's sleep
	ForRetry    = event.ForRetry // the time to try a step or a call again
)

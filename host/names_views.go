package host

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// What is read from a session.
type (
	// View is a session at one moment. It holds no lease and needs no closing.
	//
	//	type View struct {
	//		projections.Summary
	//		Cursor projections.Cursor // Cursor is the end of the view: a follower that attaches here sees all that comes after.
	//	}
	//
	//	// After yields the logged view events after a cursor, oldest first.
	//	func (*View) After(ctx context.Context, cursor projections.Cursor) iter.Seq2[projections.ViewEvent, error]
	//
	//	// AfterPrune returns the session as it is now, if err is the failure of a read of v whose events a prune has since freed.
	//	func (*View) AfterPrune(ctx context.Context, err error) (*View, error)
	//
	//	// AsCreated returns the session as the start or fork that made it left it.
	//	func (*View) AsCreated() *View
	//
	//	// Base returns the checkpoint that View.History starts from, or nil if that starts at the first event.
	//	func (*View) Base(ctx context.Context) (*event.Checkpoint, error)
	//
	//	// Before yields the logged view events before a cursor, newest first.
	//	func (*View) Before(ctx context.Context, cursor projections.Cursor) iter.Seq2[projections.ViewEvent, error]
	//
	//	// Busy reports whether a turn or a compaction is under way.
	//	func (*View) Busy() bool
	//
	//	// Context returns what a model would be shown next.
	//	func (*View) Context(ctx context.Context) ([]event.Message, error)
	//
	//	// ContextUsage returns how full the model's window was when that was last measured, or zero.
	//	func (*View) ContextUsage() event.ContextUsage
	//
	//	// Descendants yields a session's children and theirs, each after its own children.
	//	func (*View) Descendants(ctx context.Context) iter.Seq2[*View, error]
	//
	//	// Drafts returns each open message, with the text that has been streamed into it as far as this host knows.
	//	func (*View) Drafts() (drafts []projections.Delta)
	//
	//	// Earliest returns the cursor after which everything is kept.
	//	func (*View) Earliest(ctx context.Context) (projections.Cursor, error)
	//
	//	// Effort returns the reasoning effort of turns that state none.
	//	func (*View) Effort() event.Effort
	//
	//	// Floor returns the position of the first event that has not been pruned.
	//	func (*View) Floor() event.Seq
	//
	//	// History yields the records that, with View.Base, are all that an import needs.
	//	func (*View) History(ctx context.Context) eventlog.Records
	//
	//	// Items returns how many items the transcript has ever had.
	//	func (*View) Items() int
	//
	//	// LastCompaction returns the latest completed compaction, or zero.
	//	func (*View) LastCompaction() Compaction
	//
	//	// LastIdle returns the last place where nothing was under way.
	//	func (*View) LastIdle() projections.Cursor
	//
	//	// Pending returns the request that the running turn is parked on, or nil.
	//	func (*View) Pending() *Request
	//
	//	// Queue returns the waiting turns, the next one first.
	//	func (*View) Queue() []QueuedTurn
	//
	//	// Record returns the event at one position.
	//	func (*View) Record(ctx context.Context, seq event.Seq) (eventlog.Record, error)
	//
	//	// Records yields the raw events from position from on, those that are not in the view too.
	//	func (*View) Records(ctx context.Context, from event.Seq) eventlog.Records
	//
	//	// RecordsBack yields the raw events from position from down to the oldest that is kept.
	//	func (*View) RecordsBack(ctx context.Context, from event.Seq) eventlog.Records
	//
	//	// Replaced returns the positions of the turns that others have replaced.
	//	func (*View) Replaced() fold.Spans
	//
	//	// Replacement reads what a fold.StartTurn needs in order to replace a turn and all later ones.
	//	func (*View) Replacement(ctx context.Context, turn event.ID) (*fold.Replacement, error)
	//
	//	// Request rebuilds a step's request from the log alone.
	//	func (*View) Request(ctx context.Context, turn event.ID, step int) (ModelRequest, error)
	//
	//	// Result finds a turn that has ended, or returns a *TurnNotFoundError.
	//	func (*View) Result(ctx context.Context, turn event.ID) (TurnResult, error)
	//
	//	// Running returns the running turn, or nil.
	//	func (*View) Running() *RunningTurn
	//
	//	// Transcript yields the items after a cursor, in the order they were opened and each at its latest revision.
	//	func (*View) Transcript(ctx context.Context, after projections.Cursor, also ...event.Kind) iter.Seq2[projections.Entry, error]
	//
	//	// Unfinished reports whether a turn is running, parked or queued.
	//	func (*View) Unfinished(turn event.ID) bool
	//
	//	// UnfinishedPool returns the pool of the session's unfinished work, or "" if it has none or that is in no pool.
	//	func (*View) UnfinishedPool() string
	//
	//	// Unlogged returns the events with which the next load will record a crash.
	//	func (*View) Unlogged() []event.Event
	//
	//	// Usage returns the tokens of all the session's model calls, with its children's.
	//	func (*View) Usage() event.Usage
	View = stored.View
	// ModelRequest is what a model was sent at one step: its System prompt, Tools and Messages.
	//
	//	type ModelRequest struct {
	//		event.ModelCalled // ModelCalled is the step's last attempt.
	//		System            string
	//		Tools             []event.ToolSpec
	//		Messages          []event.Message // Messages may hold provider state, which is not for showing.
	//	}
	ModelRequest = stored.ModelRequest
	// TurnResult is a turn's [TurnEnded], and its last completed agent message as the Answer.
	//
	//	type TurnResult struct {
	//		event.TurnEnded
	//		Answer string
	//	}
	TurnResult = stored.TurnResult
	// Request is the Approval or the Prompt that a turn waits for.
	//
	//	type Request struct {
	//		Cursor   projections.Cursor // of the event that asked
	//		Time     event.Time
	//		Approval *event.ApprovalRequested
	//		Prompt   *event.PromptRequested
	//	}
	Request = stored.Request
	// RunningTurn is the turn that a session is in: its ID, Steps, Usage, open Calls and Pool.
	//
	//	type RunningTurn struct {
	//		ID        event.ID
	//		Started   event.Time
	//		Steps     int          // model calls finished
	//		Usage     event.Usage  // so far, with its children's
	//		Calls     []event.Item // that have not ended
	//		Continues bool         // Continues says that the turn outlives its host, and Pool who then carries it on.
	//		Pool      string
	//	}
	RunningTurn = stored.RunningTurn
	// QueuedTurn is the ID and Input of a turn that has not started.
	//
	//	type QueuedTurn struct {
	//		ID      event.ID
	//		Input   event.Input
	//		Earlier []event.Input // Earlier are its further messages, which come before Input.
	//	}
	QueuedTurn = stored.QueuedTurn
	// PruneOptions says how many turns [Host.Prune] keeps, in KeepTurns, and whether it is a DryRun.
	//
	//	type PruneOptions struct {
	//		KeepTurns int  // the latest that have ended; an unfinished turn is always kept, and so is what a sink is owed
	//		DryRun    bool // only count, without a lease
	//	}
	PruneOptions = stored.PruneOptions
	// PruneReport counts the Turns that a prune dropped, and the bytes that it could not yet free.
	//
	//	type PruneReport struct {
	//		Turns        int   // that it dropped from the view
	//		ContextBytes int64 // ContextBytes is the size of the pruned events that are still stored, because the model's context is made from them.
	//		SharedBytes  int64 // SharedBytes is the size of the pruned events that nothing needs, and that the store cannot yet free, because they share a segment with others.
	//	}
	PruneReport = stored.PruneReport
	// Repaired names the Session that [Host.Repair] made, and says what was Lost.
	//
	//	type Repaired struct {
	//		Session  event.ID // the new one
	//		Turns    int
	//		Kept     int               // events
	//		Damage   []eventlog.Origin // where bytes were unreadable
	//		Lost     []Span            // positions in the original that were unreadable; damage at its end has none
	//		Dropped  int               // readable events that made no sense without the lost ones
	//		Unqueued int               // turns that were waiting, which the copy does not run
	//	}
	Repaired = stored.Repaired

	// Summary describes a session without its transcript: its Session id, Name, Preview, Turns, Updated time and Labels().
	//
	//	type Summary struct {
	//		fold.Header
	//		Activity
	//		Phase        Phase            // Phase is what the session is doing, wherever it is loaded.
	//		WaitingFor   fold.Wait        // WaitingFor is what the running turn waits for, if it cannot go on.
	//		UnknownCalls []event.PastCall // UnknownCalls are the calls whose outcome is unknown, and that nobody has resolved.
	//		Location     string           // Location is the session's folder.
	//	}
	Summary = projections.Summary
	// Cursor is a place among a session's view events. Keep its String, and read that with [ParseCursor].
	//
	//	type Cursor struct {
	//		Session event.ID
	//		Seq     event.Seq   // 0 is before the first event
	//		Delta   uint32      // not zero if the place is among the deltas that follow the event at Seq
	//		Text    TextOffsets // Text says how much of the messages that are open at this place comes before it.
	//	}
	Cursor = projections.Cursor
	// ViewEvent is a Cursor and either a Delta of streamed text or a logged Fact. Switch
	// on the Fact's type, which is a pointer to one of the events that follow, or another.
	//
	//	type ViewEvent struct {
	//		Cursor Cursor
	//		Time   event.Time
	//		Fact   event.Event // shared, so do not change it
	//		Delta  *Delta
	//	}
	ViewEvent = projections.ViewEvent
	// Entry is an [Item] of a transcript, and its Time.
	//
	//	type Entry struct {
	//		event.Item
	//		Seq  event.Seq
	//		Time event.Time
	//		Fact event.Event // Fact is set, and Item is not, for an event of one of a transcript's Transcript.Also kinds.
	//	}
	Entry = projections.Entry
	// JSON is the text of one JSON value, such as a call's arguments.
	JSON = event.JSON
	// Usage counts Input, Output, Cached and Reasoning tokens.
	//
	//	type Usage struct {
	//		Input      int64
	//		Output     int64
	//		Cached     int64
	//		Reasoning  int64
	//		CacheWrite int64
	//	}
	Usage = event.Usage
	// Reply is how a [Runner]'s model call ended: with Calls to make, or none to end the turn.
	//
	//	type Reply struct {
	//		Calls      []event.Call         // Calls are recorded, and then gated in order and run, before the model is called again.
	//		Correction string               // Correction is added to the model's context, and the model is called again.
	//		Answer     string               // Answer is one more agent message, after what was streamed.
	//		Usage      *event.Usage         // Usage is the call's tokens, if they are known.
	//		Model      string               // Model names the model that gave the reply and used those tokens.
	//		OtherUsage []ModelUsage         // OtherUsage has the tokens of the models that were tried before it.
	//		State      *event.ProviderState // State is given back, in event.Message.State, with this reply's message in every later context.
	//		Context    *event.ContextUsage  // Context is how full the model's window is.
	//		Refused    event.ContextRefused // Refused names the parts of the context that the server refused, and that this call did without.
	//		Compact    bool                 // Compact asks for a summary of the context instead of giving a reply.
	//	}
	Reply = fold.Reply
)

// ParseCursor reads what a [Cursor]'s String returned.
func ParseCursor(text string) (Cursor, error) { return projections.ParseCursor(text) }

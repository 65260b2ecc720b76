package event

// ItemType is the type of a transcript entry.
type ItemType string

// The types of item.
const (
	UserMessage  ItemType = "userMessage"
	AgentMessage ItemType = "agentMessage"
	Reasoning    ItemType = "reasoning"
	ToolCall     ItemType = "toolCall"
	Compaction   ItemType = "compaction"
)

// Status is where an item or a turn stands.
type Status string

// Every status but InProgress is terminal.
const (
	InProgress Status = "inProgress"
	Completed  Status = "completed"
	Failed     Status = "failed"
	Cancelled  Status = "cancelled"
	Rejected   Status = "rejected"
)

// Item is one entry of the transcript. Each item event holds the whole item,
// so that any page of a log can be read without the rest.
type Item struct {
	ID       ID       `json:"id"`
	Turn     ID       `json:"turn"`
	Type     ItemType `json:"type"`
	Status   Status   `json:"status"`
	Revision int      `json:"rev"`
	Step     int      `json:"step,omitzero"` // the model call of its turn that made it, from 1

	// Text is a message, a tool call's result as the model sees it, or a compaction's summary.
	Text    string `json:"text,omitzero"`
	Failure string `json:"failure,omitzero"` // why it did not complete

	// User messages. A call has Images if its result does, and Command if a command gave it that result.
	Command   ID      `json:"command,omitzero"`
	Display   string  `json:"display,omitzero"`
	Images    []Image `json:"images,omitzero"`
	Steered   bool    `json:"steered,omitzero"`
	Retracted bool    `json:"retracted,omitzero"`
	Origin    Origin  `json:"origin,omitzero"`

	// Tool calls.
	Call     *Call `json:"call,omitzero"`
	Approval ID    `json:"approval,omitzero"`
	Index    int   `json:"index,omitzero"` // among the calls of its reply, from 0
	// Edited says that a person replaced the model's arguments with those in Call.
	Edited bool `json:"edited,omitzero"`
	// OutcomeUnknown says that the call may have had its effect, and that no result was recorded.
	OutcomeUnknown bool `json:"outcomeUnknown,omitzero"`
	// NoEffect says that the call was permitted, and is known not to have run.
	NoEffect bool `json:"noEffect,omitzero"`
	// Unsettled says that the call was stopped, and that its child or its tool has yet to say what it did.
	Unsettled bool `json:"unsettled,omitzero"`

	// Through is the last event that a compaction summarises.
	Through Seq `json:"through,omitzero"`
}

// Input returns a user message's content.
func (it *Item) Input() Input { return Input{it.Text, it.Display, it.Images, it.Origin} }

// Size returns the bytes of the item's content.
func (it *Item) Size() int {
	n := it.Input().Size()
	if it.Call != nil {
		n += len(it.Call.Args)
	}
	return n
}

// ItemStarted opens an item.
type ItemStarted Item

// ItemEnded ends an item, which happens exactly once. An item that takes no time has no ItemStarted.
type ItemEnded Item

// ItemUpdated restates an item that has ended, or a running call with its latest progress as its Text.
type ItemUpdated Item

// Call is an action that a runner means to take.
type Call struct {
	ID   string `json:"id"` // the model's name for this call
	Tool string `json:"tool"`
	Args JSON   `json:"args,omitzero"` // as the model wrote it, so perhaps malformed
	Gate Gate   `json:"gate,omitzero"`

	// Effect says whether the call may run beside others, and again if its answer is lost.
	Effect Effect `json:"effect,omitzero"`
	// SameEffect names the arguments that identify the effect. To the guard, calls
	// that agree in those are equal, and the others have nothing to do with each other.
	SameEffect []string `json:"sameEffect,omitzero"`
	// ReadAs holds those arguments in the tool's own spelling, if that is not the model's: a UUID in lower case, say.
	ReadAs JSON `json:"readAs,omitzero"`
	// Formerly holds the tool's earlier names, whose past calls guard this one too.
	Formerly []string `json:"formerly,omitzero"`
	// Reconciles says that the tool can find out what became of a call whose answer
	// was lost. It is asked SettleMs after the loss.
	Reconciles bool  `json:"reconciles,omitzero"`
	SettleMs   int64 `json:"settleMs,omitzero"`

	// ApprovalTimeoutMs, if set, is how long a person has to approve the call or answer its questions.
	ApprovalTimeoutMs int64 `json:"approvalTimeoutMs,omitzero"`

	// ByClient says that the user's own client runs the call. It waits for its result
	// with no approval, guard or deadline, and a new prompt ends it as unanswered.
	ByClient bool `json:"byClient,omitzero"`

	// Child makes the call a turn of a new child session, whose runner is built for
	// this role. Args must then have a string member "prompt", which is that turn's
	// input. The turn's answer is the call's result, and Act is not called.
	Child string `json:"child,omitzero"`
	// Parallel lets a child run beside the neighbouring children that say the same.
	Parallel bool `json:"parallel,omitzero"`

	// Source identifies what implements the tool, and must hold no secret. A
	// grant covers the tool only from the same source.
	Source string `json:"source,omitzero"`

	// Questions make the call a prompt: the user is asked, and the answers are its result.
	Questions []Question `json:"questions,omitzero"`

	// Refusal makes the call fail with this result. Nobody is asked, and nothing runs.
	Refusal string `json:"refusal,omitzero"`
}

// ChildStarted records that the child session of a call exists. Its turn starts only after this.
type ChildStarted struct {
	Item  ID `json:"item"`
	Child ID `json:"child"`
}

// Gate says how a call meets the approval mode.
type Gate string

// The gates. Sensitive is the zero value.
const (
	Sensitive Gate = ""          // asks under onRequest too
	Routine   Gate = "routine"   // runs unasked under onRequest
	Exempt    Gate = "exempt"    // has no effect outside the session, so it needs no approval
	AlwaysAsk Gate = "alwaysAsk" // no mode, rule or grant lets it run unasked
)

// Valid reports whether g is one of the gates.
func (g Gate) Valid() bool { return g == Sensitive || g == Routine || g == Exempt || g == AlwaysAsk }

// Effect is what a call declares about its effect on the world. It never replaces an approval.
type Effect string

// The zero Effect is the safest.
const (
	Undeclared Effect = ""           // runs alone, in order, and at most once
	Idempotent Effect = "idempotent" // runs alone and in order, and again under the same key if its answer is lost
	ReadOnly   Effect = "readOnly"   // also runs beside its read-only neighbours
)

// Valid reports whether e is one of the effects.
func (e Effect) Valid() bool { return e == Undeclared || e == Idempotent || e == ReadOnly }

// Repeatable reports whether a call that was cut short may run again.
func (e Effect) Repeatable() bool { return e == Idempotent || e == ReadOnly }

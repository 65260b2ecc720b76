package fold

import (
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Turn is the running turn.
type Turn struct {
	ID      event.ID     `json:"id"`
	Started event.Time   `json:"started"`
	Effort  event.Effort `json:"effort"`
	Usage   *event.Usage `json:"usage"`
	Page    event.Page   `json:"page"`
	Steps   int          `json:"steps"`  // model calls finished
	Called  event.Time   `json:"called"` // when the first attempt at the next one began
	Caller  event.Trace  `json:"caller"`

	Prompt   *event.Item   `json:"prompt"`   // while it can still be retracted
	Unread   []UserMessage `json:"unread"`   // not yet given to the model
	Messages []event.Item  `json:"messages"` // being streamed
	Calls    []OpenCall    `json:"calls"`    // in the order of the reply that made them
	Waiting  *Request      `json:"waiting"`

	// Read is the input that the present step began with, which it gets again if it is repeated.
	Read []UserMessage `json:"read"`
	// InputTaken says that Read is complete. A steer that the step reads later is not added to it.
	InputTaken bool `json:"begun"`

	// Compactions is how many compactions have ended since the last step did.
	Compactions       int    `json:"compactions"`
	CompactionFailure string `json:"compactionFailure"` // of the last of them

	Continues  bool   `json:"continues"`
	Pool       string `json:"pool"`
	HandedOver bool   `json:"handedOver"` // its last host left cleanly, and no other has loaded it since
	Crashes    int    `json:"crashes"`    // since it last made progress
	HeldBack   bool   `json:"heldBack"`   // it has waited for other suspects since its last crash

	Settled int `json:"settled"` // how many of its requests have been answered or withdrawn
}

// UserMessage is a prompt or a steer, and its place in the log.
type UserMessage struct {
	Seq     event.Seq   `json:"seq"`
	Input   event.Input `json:"input"`
	Steered bool        `json:"steered"`
}

// OpenCall is a tool call that has not ended.
type OpenCall struct {
	Item event.Item `json:"item"`

	Running   bool       `json:"running"`   // its permission is stored, so it may be having its effect
	CutShort  bool       `json:"cutShort"`  // an earlier run of it has started, and has given no result
	Approved  bool       `json:"approved"`  // by a person
	ModelArgs event.JSON `json:"modelArgs"` // as the model wrote them, if a person replaced them
	// Warned is the guard's warning that a person has approved it in spite of.
	Warned *event.Warning `json:"warned"`

	Wait        *Wait      `json:"wait"`
	Deferred    bool       `json:"deferred"`    // a job or a client has it, so it holds up no later call
	Slept       bool       `json:"slept"`       // its tool has returned, and asked for a timer
	Reconciling bool       `json:"reconciling"` // its tool is to be asked what became of it
	Began       event.Time `json:"began"`       // when it was first permitted
	Runs        int        `json:"runs"`        // how often it has been permitted
	Losses      int        `json:"losses"`      // how often it has lost its answer
	Failures    Failures   `json:"failures"`    // to start it

	Child ChildProgress `json:"child"`
}

// mayHaveRun reports whether the call has been handed to its tool, or its child has been made.
func (c *OpenCall) mayHaveRun() bool {
	if c.isChild() {
		return c.Child.Created
	}
	return c.Running || c.CutShort
}

// inDoubt reports whether the call's outcome would be unknown if it ended now.
func (c *OpenCall) inDoubt() bool { return c.mayHaveRun() && !c.readOnly() }

// awaitsResult reports whether a [CompleteCall] can end the call.
func (c *OpenCall) awaitsResult() bool {
	return !c.isChild() && (c.mayHaveRun() || c.Deferred || c.Losses > 0)
}

// isReadyForGate reports whether nothing is being done or awaited for the call.
func (c *OpenCall) isReadyForGate() bool { return !c.Running && c.Wait == nil && !c.Reconciling }

// runsBeside reports whether two calls may run at the same time.
func (c *OpenCall) runsBeside(other *OpenCall) bool {
	return c.readOnly() && other.readOnly() || c.Item.Call.Parallel && other.Item.Call.Parallel
}

func (c *OpenCall) isChild() bool  { return c.Item.Call.Child != "" }
func (c *OpenCall) readOnly() bool { return c.Item.Call.Effect == event.ReadOnly }

// mustNotRunAgain reports whether the call may have had an effect that a second run would double.
func (c *OpenCall) mustNotRunAgain() bool { return c.CutShort && !c.Item.Call.Effect.Repeatable() }

// Request is the approval or the prompt that a turn is parked on. Exactly one of the two is set.
type Request struct {
	Seq      event.Seq                `json:"seq"`
	Time     event.Time               `json:"time"`
	Approval *event.ApprovalRequested `json:"approval"`
	Prompt   *event.PromptRequested   `json:"prompt"`
}

// ID returns the id of the approval or the prompt.
func (r *Request) ID() event.ID {
	if r.Approval != nil {
		return r.Approval.Approval
	}
	return r.Prompt.Prompt
}

func (r *Request) wait() Wait {
	if r.Approval != nil {
		return Wait{Kind: event.ForApproval, ID: r.ID(), Began: r.Time, Due: r.Approval.Due}
	}
	return Wait{Kind: event.ForQuestion, ID: r.ID(), Began: r.Time, Due: r.Prompt.Due}
}

// Item returns the call that the request holds up.
func (r *Request) Item() event.ID {
	if r.Approval != nil {
		return r.Approval.Item
	}
	return r.Prompt.Item
}

// fromChild reports whether the request is a child session's, which is only answered here.
func (r *Request) fromChild() bool {
	if r.Approval != nil {
		return r.Approval.Child != event.ID{}
	}
	return r.Prompt.Child != event.ID{}
}

// Message returns the open message of a type, or nil.
func (t *Turn) Message(kind event.ItemType) *event.Item {
	if i := slices.IndexFunc(t.Messages, func(m event.Item) bool { return m.Type == kind }); i >= 0 {
		return &t.Messages[i]
	}
	return nil
}

// Call returns the open call that is the given item, or nil. The result is valid until the next event.
func (t *Turn) Call(item event.ID) *OpenCall {
	if i := t.callIndex(item); i >= 0 {
		return &t.Calls[i]
	}
	return nil
}

func (t *Turn) callIndex(item event.ID) int {
	for i := range t.Calls {
		if t.Calls[i].Item.ID == item {
			return i
		}
	}
	return -1
}

// findCall returns the first open call that matches, or nil. The result is valid until the next event.
func (t *Turn) findCall(matches func(*OpenCall) bool) *OpenCall {
	for i := range t.Calls {
		if matches(&t.Calls[i]) {
			return &t.Calls[i]
		}
	}
	return nil
}

func (t *Turn) hasCall(matches func(*OpenCall) bool) bool { return t.findCall(matches) != nil }

// frontCalls returns the calls that no other has to end before: those that are
// deferred, the first that is not, and the neighbours that may run beside that one.
func (t *Turn) frontCalls() []OpenCall {
	var first *OpenCall
	for i := range t.Calls {
		switch call := &t.Calls[i]; {
		case call.Deferred:
		case first == nil:
			first = call
		case !call.runsBeside(first):
			return t.Calls[:i]
		}
	}
	return t.Calls
}

// frontCall is Call for an item among frontCalls.
func (t *Turn) frontCall(item event.ID) *OpenCall {
	if i := t.callIndex(item); i >= 0 && i < len(t.frontCalls()) {
		return &t.Calls[i]
	}
	return nil
}

// waitsFor reports whether the pending request holds up the given call.
func (t *Turn) waitsFor(item event.ID) bool { return t.Waiting != nil && t.Waiting.Item() == item }

func (t *Turn) clone() *Turn {
	c := *t
	c.Read, c.Unread = slices.Clone(t.Read), slices.Clone(t.Unread)
	c.Messages, c.Calls = slices.Clone(t.Messages), slices.Clone(t.Calls)
	return &c
}

// size estimates the bytes that the turn holds, beside its unread steers.
func (t *Turn) size() int {
	size := t.Page.Size()
	for i := range t.Read {
		size += t.Read[i].Input.Size()
	}
	if t.Prompt != nil && len(t.Read) == 0 {
		size += t.Prompt.Size()
	}
	for i := range t.Calls {
		size += entryOverhead + t.Calls[i].Item.Size()
	}
	return size
}

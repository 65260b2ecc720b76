package event

// WaitKind is what a turn waits for.
type WaitKind string

// The kinds of wait. The first two begin with their own requests, and the rest with [WaitBegan].
const (
	ForApproval WaitKind = "approval"
	ForQuestion WaitKind = "question"
	ForCall     WaitKind = "call"  // the result of a deferred call
	ForTimer    WaitKind = "timer" // the end of a tool's sleep
	ForRetry    WaitKind = "retry" // the time to try a step or a call again
)

// Valid reports whether k is one of the kinds.
func (k WaitKind) Valid() bool {
	return k == ForApproval || k == ForQuestion || k == ForCall || k == ForTimer || k == ForRetry
}

// WaitBegan records that a call, or all that is under way, cannot go on for now. The call is then not running.
type WaitBegan struct {
	Turn   ID       `json:"turn"`
	Item   ID       `json:"item,omitzero"` // the call that waits; zero if all does
	For    WaitKind `json:"for"`
	Due    Time     `json:"due,omitzero"` // zero if only an answer ends it
	Reason string   `json:"reason,omitzero"`

	// Failed says that an attempt has failed, so the wait counts toward the limits on trying again.
	Failed bool `json:"failed,omitzero"`
	// Lost says that the call has started, and that its answer was lost.
	Lost bool `json:"lost,omitzero"`
	// Reconcile says that the tool is then asked what happened. Otherwise a retry runs the call again.
	Reconcile bool `json:"reconcile,omitzero"`
}

// WaitEnded ends the wait of a call, or with no Item that of all that is under way.
// It also marks the end of an [Item.Unsettled] call's settling time.
type WaitEnded struct {
	Turn ID `json:"turn"`
	Item ID `json:"item,omitzero"`
}

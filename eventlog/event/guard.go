package event

// Standing is what is known of a past call's effect.
type Standing string

// The standings.
const (
	Unknown     Standing = "unknown"     // it may have happened
	Happened    Standing = "happened"    // it was unknown, and was found to have happened
	NotHappened Standing = "notHappened" // it was unknown, and was found not to have happened
	Unseen      Standing = "unseen"      // it happened, and the model's context does not show it
	Errored     Standing = "errored"     // the tool returned an error, and no other effect has followed
)

// CannotTell is the finding of a tool that does not know what became of a call.
const CannotTell = Unknown

// Valid reports whether s is one of the standings.
func (s Standing) Valid() bool {
	return s == Unknown || s == Happened || s == NotHappened || s == Unseen || s == Errored
}

// PastCall is a call that has ended, and that a later one might repeat by mistake.
type PastCall struct {
	Item     ID       `json:"item"`
	Turn     ID       `json:"turn,omitzero"` // for which it was made, in the session that guards it
	Tool     string   `json:"tool"`
	Args     string   `json:"args,omitzero"` // their start, for people to read
	Standing Standing `json:"standing"`

	// Signatures identify its arguments, and those of them that SameEffect names.
	Signatures []Signature `json:"signatures,omitzero"`
	SameEffect []string    `json:"sameEffect,omitzero"`

	// Untold says that it was found to have happened after the model began its latest reply.
	// Of an error, it says that a child may have been at work already when that came.
	Untold bool `json:"untold,omitzero"`
	// Waived says that a person has ended the guard for its tool.
	Waived bool `json:"waived,omitzero"`
}

// Guard holds the past calls that later ones are checked against. Its slices are shared, so do not change them.
type Guard struct {
	Calls []PastCall `json:"calls,omitzero"` // oldest first
	// Tools had more past calls than a guard keeps, so each of their calls is taken for a repeat.
	Tools []string `json:"tools,omitzero"`
	// Turn is the latest turn, or the one that it retries.
	Turn ID `json:"turn,omitzero"`
}

// EffectsGuarded adds to a session's guard the calls that were made elsewhere, or that the model no longer sees.
type EffectsGuarded struct {
	Guard Guard `json:"guard,omitzero"`
	// Replaces says that Guard takes the place of the session's, as a fork's copy of its source's does.
	Replaces bool `json:"replaces,omitzero"`

	// Item is the call whose child has made its last report, if this is one.
	Item ID `json:"item,omitzero"`
	// Done holds the effects of a child that completed. They are not guarded, since its answer accounts for them.
	Done Guard `json:"done,omitzero"`

	Note string `json:"note,omitzero"` // for the model
}

// ChildLost records that the child of a stopped call cannot say what it did, so that call's outcome is unknown.
type ChildLost struct {
	Item ID   `json:"item"`
	Turn ID   `json:"turn"`
	Call Call `json:"call"`
}

// Resolver is who found out what became of a call.
type Resolver string

// The resolvers.
const (
	ByPerson Resolver = "person"
	ByResult Resolver = "result" // the call's own, which came late
	ByTool   Resolver = "tool"   // when it was asked to reconcile
)

// Valid reports whether r is one of the resolvers.
func (r Resolver) Valid() bool { return r == ByPerson || r == ByResult || r == ByTool }

// CallResolved records what became of a call that had ended with its outcome unknown. The model is told.
type CallResolved struct {
	Call     PastCall `json:"call"` // now Happened or NotHappened
	Result   string   `json:"result,omitzero"`
	Resolver Resolver `json:"resolver"`
	By       string   `json:"by,omitzero"` // who, as the client named them

	// Overrides says that the call had been resolved as not having happened, so it may have been repeated since.
	Overrides bool `json:"overrides,omitzero"`
}

// CallReconciled records what a tool found when it was asked about a call whose answer was lost.
type CallReconciled struct {
	Item    ID       `json:"item"`
	Finding Standing `json:"finding"` // Happened, NotHappened or CannotTell
}

package event

// Mode says what happens to an action that no rule or grant covers.
type Mode string

// The approval modes.
const (
	AllowAll        Mode = "allowAll"        // it runs
	PromptUnmatched Mode = "promptUnmatched" // the user is asked
	DenyUnmatched   Mode = "denyUnmatched"   // it is rejected
	OnRequest       Mode = "onRequest"       // the user is asked if the action requests it
)

// Valid reports whether m is one of the four modes.
func (m Mode) Valid() bool {
	return m == AllowAll || m == PromptUnmatched || m == DenyUnmatched || m == OnRequest
}

// ModeSource says how a mode came to be in effect.
type ModeSource string

// The sources of a mode.
const (
	FromStartup     ModeSource = "startup"
	FromReplay      ModeSource = "replay"
	FromReconfigure ModeSource = "approvalReconfigure"
)

// ModeState is a mode, and how it came to be in effect.
type ModeState struct {
	Mode    Mode       `json:"mode"`
	Source  ModeSource `json:"source,omitzero"`
	Command ID         `json:"command,omitzero"` // that last changed it
}

// ModeChanged records a change of mode, and who asked for it. A mode changes in no other way.
type ModeChanged struct {
	Mode     Mode   `json:"mode"`
	Previous Mode   `json:"previous"`
	Command  ID     `json:"command"`
	Client   string `json:"client,omitzero"`
}

// ActionPermitted lets a tool call run. From here on, a crash leaves its outcome unknown.
type ActionPermitted struct {
	Item ID `json:"item"`
}

// ApprovalRequested parks a turn until the user decides on a call.
type ApprovalRequested struct {
	Approval ID   `json:"approval"`
	Turn     ID   `json:"turn"`
	Item     ID   `json:"item"`
	Call     Call `json:"call"`

	// Repeat says that the call was cut short, and would run again under the same key. Its arguments cannot be edited.
	Repeat bool `json:"repeat,omitzero"`
	// Child is set if the request comes from the child session that Item runs. Call is then that session's.
	Child ID `json:"child,omitzero"`

	// Due, if set, is when the request expires.
	Due Time `json:"due,omitzero"`
	// Warning is set if the guard asks. Only a person can then approve the call.
	Warning *Warning `json:"warning,omitzero"`
}

// Warning says that a call may repeat the effect of an earlier one.
type Warning struct {
	// Earlier is that call. It has only a Tool and a Standing if the tool is guarded as a whole.
	Earlier PastCall `json:"earlier"`
	Text    string   `json:"text"` // for the person who decides; it quotes the model's arguments
}

// Decision settles an approval.
type Decision string

// The decisions.
const (
	Approved           Decision = "approved"
	ApprovedForSession Decision = "approvedForSession"
	Abort              Decision = "abort"
)

// ApprovalResolved is an approval's one decision. Without a Command, policy made it.
type ApprovalResolved struct {
	Approval ID       `json:"approval"`
	Turn     ID       `json:"turn"`
	Item     ID       `json:"item"`
	Decision Decision `json:"decision"`
	Command  ID       `json:"command,omitzero"`

	By       string `json:"by,omitzero"`       // who decided, as the client named them
	Args     JSON   `json:"args,omitzero"`     // replace the call's arguments
	Feedback string `json:"feedback,omitzero"` // for the model, with Abort
	Expired  bool   `json:"expired,omitzero"`  // nobody decided in time
}

// Question is one thing that a prompt asks. Free text is always a valid answer.
type Question struct {
	ID       string   `json:"id"`
	Header   string   `json:"header,omitzero"`
	Text     string   `json:"text"`
	Options  []string `json:"options,omitzero"`
	Multiple bool     `json:"multiple,omitzero"`
}

// Answer answers one question, with exactly one of Label, Labels and Text.
type Answer struct {
	Question string   `json:"questionId"`
	Label    string   `json:"selectedLabel,omitzero"`
	Labels   []string `json:"selectedLabels,omitzero"`
	Text     string   `json:"freeText,omitzero"`
	Note     string   `json:"note,omitzero"`
}

// PromptRequested parks a turn until the user answers the call's questions.
type PromptRequested struct {
	Prompt ID   `json:"prompt"`
	Turn   ID   `json:"turn"`
	Item   ID   `json:"item"`
	Call   Call `json:"call"`

	// Child is set if the questions come from the child session that Item runs.
	Child ID `json:"child,omitzero"`
	// Due, if set, is when the request expires.
	Due Time `json:"due,omitzero"`
}

// PromptOutcome settles a prompt.
type PromptOutcome string

// The outcomes of a prompt.
const (
	Answered    PromptOutcome = "answered"
	Declined    PromptOutcome = "cancelled"
	Interrupted PromptOutcome = "interrupted" // its turn ended
)

// PromptSettled is a prompt's one outcome.
type PromptSettled struct {
	Prompt  ID            `json:"prompt"`
	Outcome PromptOutcome `json:"outcome"`
	Answers []Answer      `json:"answers,omitzero"`
	Reason  string        `json:"reason,omitzero"`
	Command ID            `json:"command,omitzero"`
	By      string        `json:"by,omitzero"`      // who answered, as the client named them
	Expired bool          `json:"expired,omitzero"` // it is Declined because nobody answered in time
}

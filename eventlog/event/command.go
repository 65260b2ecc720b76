package event

// Method names a type of command, such as "turn/start".
type Method string

// CommandReceived opens the intake pair. The command's effects and its
// CommandSettled follow in the same commit.
type CommandReceived struct {
	Command   ID        `json:"command"`
	Method    Method    `json:"method"`
	Signature Signature `json:"signature"`
	By        string    `json:"by,omitzero"` // the person who gave it, as the client named them
}

// CommandSettled closes the intake pair with the answer that every replay gets.
type CommandSettled struct {
	Command ID      `json:"command"`
	Outcome Outcome `json:"outcome"`
	Subject ID      `json:"subject,omitzero"` // the turn, approval or prompt concerned
	Detail  *Detail `json:"detail,omitzero"`
}

// Outcome is how a command was admitted, or why it was rejected.
type Outcome string

// Outcomes that acknowledge a command.
const (
	Accepted Outcome = "accepted"
	Noop     Outcome = "noop"
	Started  Outcome = "started"
	Queued   Outcome = "queued"
	Steered  Outcome = "steered"
	Late     Outcome = "late" // a result came after its call had ended, and resolves the unknown outcome
)

// Outcomes that reject a command. They are spelled as the protocol's reasons.
const (
	MissingRun        Outcome = "missing_run"
	InvalidTarget     Outcome = "invalid_target"
	RunActive         Outcome = "run_active"
	AlreadyTerminal   Outcome = "already_terminal"
	AboveCeiling      Outcome = "approval_mode_ceiling"
	RlmConfigConflict Outcome = "rlm_config_conflict"
	FactConflict      Outcome = "fact_conflict"
	CommandIDConflict Outcome = "command_id_conflict"
	SessionIDConflict Outcome = "session_id_conflict"
	NotFailed         Outcome = "not_failed"

	NotPairedInterrupt Outcome = "not_paired_interrupt"
)

// Rejected reports whether o refuses its command.
func (o Outcome) Rejected() bool {
	return o != Accepted && o != Noop && o != Started && o != Queued && o != Steered && o != Late
}

// Detail is the part of an answer that few commands have.
type Detail struct {
	Mode      ModeState `json:"mode,omitzero"`      // in effect, or the one refused
	Ceiling   Mode      `json:"ceiling,omitzero"`   // that refused it
	Name      string    `json:"name,omitzero"`      // as recorded
	Pins      int       `json:"pins,omitzero"`      // how many the session then had
	Recorded  Pin       `json:"recorded,omitzero"`  // in a conflict
	Requested JSON      `json:"requested,omitzero"` // in a conflict
}

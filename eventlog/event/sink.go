package event

// Sink names a function of a service's that is told of a session's events.
type Sink struct {
	Name string `json:"name"`
	Pool string `json:"pool,omitzero"` // whose hosts have it
}

// SinksChanged lists the sinks that are owed the events which follow. A sink that it leaves out is still owed the earlier ones.
type SinksChanged struct {
	Sinks []Sink `json:"sinks,omitzero"`
	// Forgets says that no sink is owed an earlier event, because the log is a copy.
	Forgets bool `json:"forgets,omitzero"`
}

// SinkAdvanced records that a sink is owed no event up to and including Through.
type SinkAdvanced struct {
	Sink    string `json:"sink"`
	Through Seq    `json:"through"`
	// Dropped, if set, is why the sink never had those events.
	Dropped string `json:"dropped,omitzero"`
}

// SinkPostponed records that a delivery has failed, and when it is tried again.
type SinkPostponed struct {
	Sink   string `json:"sink"`
	Due    Time   `json:"due"`
	Reason string `json:"reason,omitzero"`
}

package event

import "slices"

// Input is what a user submits.
type Input struct {
	Text    string  `json:"text,omitzero"`
	Display string  `json:"display,omitzero"` // shown in transcripts, never to the model
	Images  []Image `json:"images,omitzero"`
	Origin  Origin  `json:"origin,omitzero"`
}

// Image is a picture in a user's input.
type Image struct {
	MediaType string `json:"mediaType"`
	Data      []byte `json:"data"`
	Width     int    `json:"width,omitzero"`
	Height    int    `json:"height,omitzero"`
}

// Clone returns an input that shares no mutable memory with in.
func (in Input) Clone() Input {
	in.Images = slices.Clone(in.Images)
	for i := range in.Images {
		in.Images[i].Data = slices.Clone(in.Images[i].Data)
	}
	return in
}

// Size returns the bytes of text and image data.
func (in Input) Size() int {
	n := len(in.Text) + len(in.Display)
	for _, image := range in.Images {
		n += len(image.Data)
	}
	return n
}

// TurnQueued admits a turn that must wait. A turn's id is that of the command that submitted it.
type TurnQueued struct {
	Turn   ID     `json:"turn"`
	Input  Input  `json:"input"`
	Effort Effort `json:"effort,omitzero"`
	First  bool   `json:"first,omitzero"` // goes ahead of the others

	Workspace string `json:"workspace,omitzero"` // that the session moves to when the turn starts
	Continues bool   `json:"continues,omitzero"` // as in [TurnStarted]
	Pool      string `json:"pool,omitzero"`
	Retries   ID     `json:"retries,omitzero"`
	Caller    Trace  `json:"caller,omitzero"`

	Earlier []Input `json:"earlier,omitzero"` // the turn's messages before Input
	Page    Page    `json:"page,omitzero"`
}

// Inputs returns all of the turn's messages, in order.
func (q *TurnQueued) Inputs() []Input { return append(slices.Clip(q.Earlier), q.Input) }

// Size returns the bytes of the turn's messages and page.
func (q *TurnQueued) Size() int {
	size := q.Input.Size() + q.Page.Size()
	for _, input := range q.Earlier {
		size += input.Size()
	}
	return size
}

// TurnUnqueued withdraws a waiting turn.
type TurnUnqueued struct {
	Turn ID `json:"turn"`
}

// TurnStarted launches a turn. Its user messages follow.
type TurnStarted struct {
	Turn   ID     `json:"turn"`
	Effort Effort `json:"effort,omitzero"`

	// Continues says that the turn outlives its host: the next load carries it on.
	Continues bool `json:"continues,omitzero"`
	// Pool names the hosts that carry a continuing turn on without being asked.
	Pool string `json:"pool,omitzero"`
	// Retries is the failed turn that this one carries on. It then has no user message.
	Retries ID `json:"retries,omitzero"`
	// Caller is the span that the turn is traced under, if it has one.
	Caller Trace `json:"caller,omitzero"`
}

// TurnSuspended records that a continuing turn has lost its host, so that none of its calls is running any more.
type TurnSuspended struct {
	Turn ID `json:"turn"`
	// Crash says that the host died. Otherwise it handed the turn over.
	Crash bool `json:"crash,omitzero"`
}

// TurnEnded ends a turn, which happens exactly once. Terminal is Completed, Failed or Cancelled.
type TurnEnded struct {
	Turn       ID         `json:"turn"`
	Terminal   Status     `json:"terminal"`
	Reason     string     `json:"reason,omitzero"`
	Error      *TurnError `json:"error,omitzero"`
	Usage      *Usage     `json:"usage,omitzero"`
	DurationMs int64      `json:"durationMs,omitzero"`
}

// TurnRetracted takes back the prompt of a turn that was interrupted before it answered.
type TurnRetracted struct {
	Turn ID `json:"turn"`
}

// ErrorKind classifies a turn's failure.
type ErrorKind string

// The ways in which a turn fails.
const (
	StepLimit        ErrorKind = "stepLimit"
	ConfigError      ErrorKind = "configError"
	ModelError       ErrorKind = "modelError"
	AuthRequired     ErrorKind = "authRequired"
	EnvironmentError ErrorKind = "environmentError"
	LogError         ErrorKind = "logError"

	// ContextOverflow also leaves the user messages that the model could not answer out of later contexts.
	ContextOverflow        ErrorKind = "contextOverflow"
	ReasoningReplayRefused ErrorKind = "reasoningReplayRefused"
	MCPLinkError           ErrorKind = "mcpLinkError"
)

// TurnError says why a turn failed.
type TurnError struct {
	Kind      ErrorKind `json:"kind"`
	Message   string    `json:"message"`
	Retryable bool      `json:"retryable"` // the same input may succeed later
	Stop      ModelStop `json:"stop,omitzero"`
}

// ModelStop says why a model stopped before its reply was whole. The zero value is for any other failure.
type ModelStop string

// The reasons for which a model stops early.
const (
	OutputLimit    ModelStop = "outputLimit"    // what it had written is kept
	ContentRefused ModelStop = "contentRefused" // what it had yet to answer is left out of later contexts
)

// Valid reports whether s is one of the reasons, or zero.
func (s ModelStop) Valid() bool { return s == "" || s == OutputLimit || s == ContentRefused }

func (e *TurnError) Error() string { return e.Message }

// InputRead says that the model has been given the user messages up to Through.
type InputRead struct {
	Through Seq `json:"through"`
}

// StepEnded counts one finished model call.
type StepEnded struct {
	Turn       ID     `json:"turn"`
	Correction string `json:"correction,omitzero"` // for the model, which is then called again
}

// Usage counts tokens. Cached and CacheWrite are parts of Input, and Reasoning is part of Output.
type Usage struct {
	Input      int64 `json:"inputTokens"`
	Output     int64 `json:"outputTokens"`
	Cached     int64 `json:"cachedTokens"`
	Reasoning  int64 `json:"reasoningTokens"`
	CacheWrite int64 `json:"cacheWriteTokens,omitzero"`
}

// Plus returns the sum of two counts.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.Input + v.Input, u.Output + v.Output, u.Cached + v.Cached, u.Reasoning + v.Reasoning, u.CacheWrite + v.CacheWrite}
}

// Minus returns what u counts beyond v.
func (u Usage) Minus(v Usage) Usage {
	return Usage{
		max(0, u.Input-v.Input), max(0, u.Output-v.Output), max(0, u.Cached-v.Cached),
		max(0, u.Reasoning-v.Reasoning), max(0, u.CacheWrite-v.CacheWrite),
	}
}

// UsageReported holds one model call's tokens and the session's total.
type UsageReported struct {
	Turn  ID     `json:"turn"`
	Model string `json:"model,omitzero"`
	Usage Usage  `json:"usage"`
	Total Usage  `json:"total"`
	Child ID     `json:"child,omitzero"` // the child session that used them, if one did
}

// RetryScheduled announces that a failed model call will be tried again.
type RetryScheduled struct {
	Turn        ID     `json:"turn"`
	Attempt     int    `json:"attempt"` // the one that failed, from 1
	MaxAttempts int    `json:"maxAttempts"`
	DelayMs     int64  `json:"delayMs"`
	Reason      string `json:"reason"`
	HTTPStatus  int    `json:"httpStatus,omitzero"`
}

// CompactionRequested asks for a compaction as soon as no turn is running.
type CompactionRequested struct {
	Command ID `json:"command"`
}

// Trace names a span in a distributed trace, in the words of W3C Trace Context. The zero value is none.
type Trace struct {
	Parent string `json:"traceparent"`
	State  string `json:"tracestate,omitzero"`
}

package agent

import "time"

// ModelError says why one attempt at a model call failed.
type ModelError struct {
	Class ErrorClass
	// Message gives the provider's own cause and, if one is known, the way out.
	Message string
	// Status is the HTTP status, if there was one.
	Status int
	// RetryAfter is how long the endpoint asked a [Transient] failure to wait. Zero means that it did not say.
	RetryAfter time.Duration
	// Window is the context window in tokens, if an [Overflow] stated it.
	Window int64
	// Tools names the tools that a [ToolsRefused] is about.
	Tools []string
}

func (e *ModelError) Error() string { return e.Message }

// ErrorClass tells an [Agent] what to do about a [ModelError].
type ErrorClass int

// The classes of failure.
const (
	// Permanent is a failure that no other attempt would mend, such as an
	// unknown model. The turn fails.
	Permanent ErrorClass = iota
	// Transient is a failure that may pass: a rate limit, a server error, a
	// lost connection or a broken stream. The call is made again after a wait.
	Transient
	// Unauthorized means that the key was not accepted. The turn fails as authRequired.
	Unauthorized
	// Misconfigured means that the request could not be made as configured. The turn fails as configError.
	Misconfigured
	// Overflow means that the request does not fit the context window. The context is compacted.
	Overflow
	// Refused means that the endpoint rejected what the request holds, as with
	// HTTP 400, 413, 415 or 422, and no class below is known to apply. It is tried without
	// what may be the cause, and then once with a smaller context.
	Refused
	// ImagesRefused means that the endpoint rejected an image. The request is tried without images.
	ImagesRefused
	// StateRefused means that the endpoint rejected provider state. The request is tried without any.
	StateRefused
	// ToolsUnsupported means that the model takes no tools. The request is tried without them.
	ToolsUnsupported
	// EffortUnsupported means that the model takes no reasoning effort. The request is tried without one.
	EffortUnsupported
	// OutputCut means that the reply stopped at a token limit. None of its calls run.
	OutputCut
	// Filtered means that the model, a content filter or a guardrail refused the content.
	// The turn fails, and what the model had yet to answer is left out of later requests.
	Filtered
	// ToolsRefused means that the endpoint rejects any request that offers certain tools. It is tried without them.
	ToolsRefused
	// Garbled means that the endpoint works, and that the model wrote something
	// unusable. The call gets a few quick attempts, and no long wait.
	Garbled
)

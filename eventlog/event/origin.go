package event

// Origin says how a client that keeps its own copy of the conversation knows a message that it sent. The model never sees it.
type Origin struct {
	Message string `json:"message,omitzero"` // the client's id for the message
	Request ID     `json:"request,omitzero"` // stands for the request that brought it
}

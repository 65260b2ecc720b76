package event

import "encoding/json"

// ToolSpec is what a model is told about a tool.
type ToolSpec struct {
	Name        string          `json:"name"` // matches [A-Za-z0-9_-]{1,64}
	Description string          `json:"description,omitzero"`
	Schema      json.RawMessage `json:"schema"` // the JSON Schema of its arguments, which are an object
}

// RequestChanged holds the system prompt or the tools of the model calls that follow.
// A part that is nil stays as it was. Both are logged again after a compaction, so
// that they last for as long as the context that they were sent with.
type RequestChanged struct {
	System *Packed `json:"system,omitzero"` // a string
	Tools  *Packed `json:"tools,omitzero"`  // a list of [ToolSpec]
}

// Packed is a JSON value, compressed with zlib.
type Packed struct {
	// Digest tells whether a later value is the same.
	Digest Signature `json:"digest"`
	// Data is empty if the store had no room for it.
	Data []byte `json:"data,omitzero"`
}

// Rendering is everything but the context that decides how a request's messages read.
type Rendering struct {
	API   string `json:"api,omitzero"`
	Model string `json:"model,omitzero"`
	// ResultLimit is the most bytes that the model is shown of one result.
	ResultLimit int            `json:"resultLimit,omitzero"`
	Omitted     ContextRefused `json:"omitted,omitzero"`
}

// ModelCalled records one attempt at a model call. It has no commit of its own, so
// its times are in its fields. If it is logged before its first token, it is logged
// again after that, with the same Began.
type ModelCalled struct {
	Turn ID  `json:"turn"`
	Step int `json:"step,omitzero"` // from 1; 0 for a compaction's summary

	Began      Time `json:"began"`
	FirstToken Time `json:"firstToken,omitzero"`

	// The request's messages are the context that the events From to Through give, under Rendering.
	From      Seq       `json:"from,omitzero"`
	Through   Seq       `json:"through,omitzero"`
	Rendering Rendering `json:"rendering"`
	// Partial says that the context's start was gone, so that what stands in for it came first.
	Partial bool `json:"partial,omitzero"`

	Effort     Effort     `json:"effort,omitzero"`
	Generation Generation `json:"generation,omitzero"`
	// Changed says that middleware changed the request. The log has the system
	// prompt and the tools as they were sent, and the messages as they were before.
	Changed bool `json:"changed,omitzero"`
}

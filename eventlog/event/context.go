package event

import "fmt"

// Role says who a message of the model's context is from.
type Role string

// The roles.
const (
	User      Role = "user"
	Assistant Role = "assistant"
	Engine    Role = "engine" // a summary, a correction, or word that context is gone
)

// Message is one entry of the model's context. A call carries its own result,
// so no context has one without the other.
type Message struct {
	Role    Role     `json:"role"`
	Text    string   `json:"text,omitzero"`
	Images  []Image  `json:"images,omitzero"`
	Results []Result `json:"results,omitzero"` // in the order of the calls

	// State is what the provider wants back with this assistant message.
	State *ProviderState `json:"state,omitzero"`
}

// WithoutImages returns the message with a note in the place of its images.
func (m Message) WithoutImages() Message {
	if len(m.Images) == 0 {
		return m
	}
	note := fmt.Sprintf("[%d image(s) of this message were left out, because the model does not accept them.]", len(m.Images))
	if m.Text != "" {
		note = m.Text + "\n\n" + note
	}
	m.Text, m.Images = note, nil
	return m
}

// Result is a finished call.
type Result struct {
	Call   Call   `json:"call"`
	Status Status `json:"status"`
	Output string `json:"output,omitzero"`
}

// ProviderState is data that a model's server wants back in later requests, such
// as a signature or encrypted reasoning. It goes only to the same API and model,
// and is shown to nobody.
type ProviderState struct {
	API   string `json:"api"`
	Model string `json:"model"`
	Data  JSON   `json:"data"`
}

// ProviderStateRecorded attaches provider state to the reply of one model call.
type ProviderStateRecorded struct {
	Turn  ID            `json:"turn"`
	Step  int           `json:"step"`
	State ProviderState `json:"state"`
}

// ContextUsage says how full a model's context window is.
type ContextUsage struct {
	Model  string `json:"model,omitzero"`
	Used   int64  `json:"usedTokens"`
	Window int64  `json:"windowTokens,omitzero"` // zero if unknown

	// Bytes is the runner's own measure of what took the Used tokens. With it, the runner can estimate the next request.
	Bytes int64 `json:"bytes,omitzero"`
	// Learned says that an overflow taught the window, since no setting or server stated it.
	Learned bool `json:"learned,omitzero"`
}

// ContextMeasured records the context's size after a model call or a compaction.
type ContextMeasured struct {
	Turn    ID           `json:"turn"`
	Context ContextUsage `json:"context"`
}

// ContextRefused records that a server refused part of the context and accepted
// the rest. That part of the messages so far is left out from here on.
type ContextRefused struct {
	Images bool `json:"images,omitzero"`
	State  bool `json:"state,omitzero"`
}

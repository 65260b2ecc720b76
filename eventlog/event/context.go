package event

import (
	"fmt"
	"slices"
)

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
	// Doubted says that this message may be why a turn failed, and that no model has accepted it since.
	Doubted bool `json:"doubted,omitzero"`
}

// Without returns the message less the parts that a server has refused. Notes take their place.
func (m Message) Without(refused ContextRefused) Message {
	if refused.OwnWords && m.Doubted {
		m = m.withoutOwnWords()
	}
	if refused.Doubted && m.Doubted {
		m = m.Withheld()
	}
	if refused.Images {
		m = m.withoutImages()
	}
	if refused.State {
		m.State = nil
	}
	return m
}

// HasImages reports whether the message or one of its results has an image.
func (m Message) HasImages() bool {
	return len(m.Images) > 0 || slices.ContainsFunc(m.Results, func(r Result) bool { return len(r.Images) > 0 })
}

// withoutImages returns the message with notes in the place of its images, and of those of its results.
func (m Message) withoutImages() Message {
	if !m.HasImages() {
		return m
	}
	m.Text, m.Images = noteImages(m.Text, m.Images), nil
	m.Results = slices.Clone(m.Results)
	for i := range m.Results {
		result := &m.Results[i]
		result.Output, result.Images = noteImages(result.Output, result.Images), nil
	}
	return m
}

func noteImages(text string, images []Image) string {
	if len(images) == 0 {
		return text
	}
	note := fmt.Sprintf("[%d image(s) of this message were left out, because the model does not accept them.]", len(images))
	if text == "" {
		return note
	}
	return text + "\n\n" + note
}

const withheldNote = "[This was left out, because the model's endpoint refused it.]"

// Withheld returns the message with a note in the place of what a user or a tool wrote.
// Calls and their statuses stay, so that the model does not make them again.
func (m Message) Withheld() Message {
	m.Doubted = false
	if m.Role == User {
		m.Text, m.Images = withheldNote, nil
	}
	m.Results = slices.Clone(m.Results)
	for i := range m.Results {
		m.Results[i].Output, m.Results[i].Images = withheldNote, nil
	}
	return m
}

// CanWithhold reports whether the message has anything that [Message.Withheld] would leave out.
func (m Message) CanWithhold() bool {
	if m.Role == User {
		return m.Text != withheldNote
	}
	return slices.ContainsFunc(m.Results, func(r Result) bool { return r.Output != withheldNote })
}

// withoutOwnWords returns a reply or a summary with a note in the place of its text, and with no arguments in its calls.
func (m Message) withoutOwnWords() Message {
	if m.Role != User && m.Text != "" {
		m.Text = withheldNote
	}
	m.State = nil // It may repeat them.
	m.Results = slices.Clone(m.Results)
	for i := range m.Results {
		m.Results[i].Call.Args = "{}"
	}
	return m
}

// HasOwnWords reports whether the message has anything that [ContextRefused.OwnWords] would leave out.
func (m Message) HasOwnWords() bool {
	hasText := m.Role != User && m.Text != "" && m.Text != withheldNote
	return hasText || slices.ContainsFunc(m.Results, func(r Result) bool { return r.Call.Args != "{}" })
}

// Result is a finished call.
type Result struct {
	Call   Call    `json:"call"`
	Status Status  `json:"status"`
	Output string  `json:"output,omitzero"`
	Images []Image `json:"images,omitzero"`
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
	Images  bool `json:"images,omitzero"`
	State   bool `json:"state,omitzero"`
	Doubted bool `json:"doubted,omitzero"` // what users and tools wrote in the doubted messages
	// OwnWords is what the model and the engine wrote in those: text, arguments and summaries.
	OwnWords bool `json:"ownWords,omitzero"`
}

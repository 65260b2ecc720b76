package event

// Page is what a user's own client, such as a web page, adds to one turn.
type Page struct {
	// Tools are run by the client. See [Call.ByClient].
	Tools []PageTool `json:"tools,omitzero"`
	// Context is what the client shows or knows. The model reads it as the user's data.
	Context string `json:"context,omitzero"`
}

// PageTool describes one of a page's tools, as a [ToolSpec] does.
type PageTool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitzero"`
	Schema      JSON   `json:"schema"`
}

// IsEmpty reports whether the page adds nothing.
func (p Page) IsEmpty() bool { return len(p.Tools) == 0 && p.Context == "" }

// ToolBytes returns the size of the page's tools.
func (p Page) ToolBytes() (size int) {
	for _, tool := range p.Tools {
		size += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	return size
}

// Size returns the bytes of the page's content.
func (p Page) Size() int { return p.ToolBytes() + len(p.Context) }

// PageChanged gives the running turn a page, in the place of any that it had. The page ends with the turn.
type PageChanged Page

// TurnsReplaced takes the turns from position From on out of the conversation. They stay in the log.
type TurnsReplaced struct {
	From Seq `json:"from"`
}

// Span is the positions from From up to, and not including, To.
type Span struct {
	From Seq `json:"from"`
	To   Seq `json:"to"`
}

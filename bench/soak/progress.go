package soak

// progress is how far a session has come, by the events that any client was shown, in whatever order.
type progress struct {
	inputs   map[string]bool       // the commands whose text is in the transcript
	ended    map[string]bool       // turns
	asked    map[string]*viewEvent // approvals
	resolved map[string]bool
	calls    map[string]*viewEvent // by key
}

func newProgress() progress {
	return progress{map[string]bool{}, map[string]bool{}, map[string]*viewEvent{}, map[string]bool{}, map[string]*viewEvent{}}
}

func (p progress) add(e *viewEvent) {
	switch {
	case e.Item.Kind == "userMessage":
		p.inputs[e.Item.Command] = true
	case e.Item.Kind == "toolCall":
		p.calls[e.Item.ID] = e
	case e.method == "turn/completed":
		p.ended[e.Turn] = true
	case e.method == "approval/requested":
		p.asked[e.Approval] = e
	case e.method == "approval/resolved":
		p.resolved[e.Approval] = true
	}
}

// pendingApproval returns the request of an approval that was not seen to be resolved, or nil.
func (p progress) pendingApproval() *viewEvent {
	for id, request := range p.asked {
		if !p.resolved[id] {
			return request
		}
	}
	return nil
}

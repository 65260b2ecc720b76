package event

// WithoutOpaqueData leaves out what is stored for the engine or for a model's
// server, and is shown to nobody. An old checkpoint may hold pruned text.
func WithoutOpaqueData(e Event) Event {
	switch e := e.(type) {
	case *Checkpoint:
		return &Checkpoint{Floor: e.Floor, Kept: e.Kept}
	case *ProviderStateRecorded:
		shown := *e
		shown.State.Data = ""
		return &shown
	case *RequestChanged:
		return &RequestChanged{System: onlyDigest(e.System), Tools: onlyDigest(e.Tools)}
	}
	return e
}

// onlyDigest leaves out compressed data, which is for reading as a request.
func onlyDigest(packed *Packed) *Packed {
	if packed == nil {
		return nil
	}
	return &Packed{Digest: packed.Digest}
}

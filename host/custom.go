package host

import "context"

// Fold builds a read model from a session's custom events of one type, oldest first.
// If the start of the session was pruned or evicted, the error is a [*TruncatedError],
// since a model of the rest would be wrong.
//
// To fold several types together, or to keep a model up to date, range over
// [View.After] or [Host.Subscribe] and pass each Fact to [EventType.In].
func Fold[T, Model any](ctx context.Context, view *View, of EventType[T], model Model, apply func(Model, T) Model) (Model, error) {
	for e, err := range view.After(ctx, Cursor{}) {
		if err != nil {
			return model, err
		}
		value, err := of.In(e.Fact)
		if err != nil {
			return model, err
		}
		if value != nil {
			model = apply(model, *value)
		}
	}
	return model, nil
}

package fold

import "github.com/refold/refold/eventlog/event"

// CancelledByClient reports whether somebody chose to stop a turn, as against its host having stopped.
func CancelledByClient(ended *event.TurnEnded) bool {
	return ended.Terminal == event.Cancelled && ended.Reason != reasonShutdown
}

package host

import (
	"context"
	"slices"
)

// Follower is handed a session's view events as they happen, for adapters that
// keep their own queues. Its methods are called from the session's loop, so they
// must not block or wait for the session. [Session.Subscribe] has no such rule.
type Follower interface {
	Observe(ViewEvent)
	// Closed is the last call, with a [*NotLoadedError] or an [*AppendError].
	Closed(cause error)
}

// Follow adds f, which must be comparable, unless it is following already. It
// then calls attached, from the loop, with the view that f's next event follows.
// A followed session is never unloaded for idleness.
func (s *Session) Follow(f Follower, attached func(*View)) error {
	return s.onLoop(context.Background(), func() { s.follow(f, attached) })
}

func (s *Session) follow(f Follower, attached func(*View)) {
	s.idle.unload.stop()
	if f != nil && !slices.Contains(s.followers, f) {
		s.followers = append(s.followers, f)
	}
	if attached != nil {
		attached(s.view())
	}
}

// Unfollow removes f. Once it returns, f is not called again.
func (s *Session) Unfollow(f Follower) {
	_ = s.onLoop(context.Background(), func() { s.unfollow(f) })
}

func (s *Session) unfollow(f Follower) {
	s.followers = slices.DeleteFunc(s.followers, func(other Follower) bool { return other == f })
}

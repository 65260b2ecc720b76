package loop

import (
	"context"
	"slices"

	"github.com/refold/refold/host/internal/clock"
	"github.com/refold/refold/host/stored"
	"github.com/refold/refold/projections"
)

// Follower is handed a session's view events as they happen. It must be comparable, and must not block.
type Follower interface {
	Observe(projections.ViewEvent)
	// Closed is the last call.
	Closed(cause error)
}

// Following is a request to follow a session. Its zero value asks for nothing.
type Following struct {
	Follower Follower
	// Attached is called, from the loop, with the view that the follower's next event follows.
	Attached func(*stored.View)
	// Lightly lets the session unload for idleness all the same.
	Lightly bool
}

type following struct {
	Follower
	lightly bool
}

// StartFollowing adds a follower, unless it is following already. The channel is told when that is done.
func (l *Loop) StartFollowing(f Following) <-chan error {
	return l.startOnLoop(func() { l.FollowNow(f) })
}

// Watch adds a follower, and returns the view that its next event follows and a function that removes it without waiting.
func (l *Loop) Watch(ctx context.Context, f Follower, lightly bool) (view *stored.View, unfollow func(), err error) {
	attached := make(chan *stored.View, 1)
	unfollow = func() { l.Unfollow(f) }
	done := l.StartFollowing(Following{Follower: f, Lightly: lightly, Attached: func(v *stored.View) { attached <- v }})
	if err := clock.Await(ctx, done); err != nil {
		unfollow()
		return nil, nil, err
	}
	return <-attached, unfollow, nil
}

// FollowNow is StartFollowing for a function that the loop has called.
func (l *Loop) FollowNow(f Following) {
	if !f.Lightly {
		l.stopUnloadTimer()
	}
	if f.Follower != nil && !slices.ContainsFunc(l.followers, func(other following) bool { return other.Follower == f.Follower }) {
		l.followers = append(l.followers, following{f.Follower, f.Lightly})
	}
	if f.Attached != nil {
		f.Attached(l.view())
	}
}

// Unfollow removes f. Once the channel is told, f is not called again.
func (l *Loop) Unfollow(f Follower) <-chan error {
	return l.startOnLoop(func() {
		l.followers = slices.DeleteFunc(l.followers, func(other following) bool { return other.Follower == f })
	})
}

// followed reports whether a follower needs the session to stay loaded.
func (l *Loop) followed() bool {
	return slices.ContainsFunc(l.followers, func(f following) bool { return !f.lightly })
}

package host

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/fold"
)

// Session is a loaded session. It is safe for concurrent use. Once it is
// closed, its methods return a [*NotLoadedError].
type Session struct {
	host *Host
	id   ID
	log  eventlog.Log

	nonce  ID // see [fold.Env.Nonce]
	parent ID

	// ctx is the parent of every job's context. It ends when the session unloads or loses its lease.
	ctx      context.Context
	cancel   context.CancelFunc
	unloaded chan struct{} // closed once the lease is free
	leaving  atomic.Bool   // a drain has been asked for

	mu         sync.Mutex
	inbox      []task
	inboxBytes int     // of the commands that have not been answered
	looping    bool    // a goroutine is running the loop
	summary    Summary // as of the last commit
	childCall  ID      // [fold.State.ChildCall] as of the last commit
	user       sessionUser

	// The rest belongs to the loop.
	state     *fold.State
	listing   *eventlog.Listing // of the last commit
	runners   runners
	jobs      []*job
	context   contextCache
	drafts    map[ID]*strings.Builder // text streamed into open messages
	draftText func(item ID) string    // is [fold.Env.Draft], made once
	deltas    uint32                  // streamed since the last view event
	followers []Follower
	recent    recentEvents
	snapshots snapshots
	idle      idleTimers
	drain     drain
	closed    bool
}

// ID returns the session's id.
func (s *Session) ID() ID { return s.id }

// Summary describes the session as of its last commit.
func (s *Session) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}

// Submit admits a command under id, and returns once the command and its
// effects are stored. The same id and command again get the same answer, with
// Replayed set. So after any error, an ended ctx included, a retry is safe.
//
// A [*Rejection] is such a lasting answer. An [*AppendError] closes the session.
func (s *Session) Submit(ctx context.Context, id ID, command Command) (Ack, error) {
	if err := ctx.Err(); err != nil {
		return Ack{}, err
	}
	type answer struct {
		ack Ack
		err error
	}
	done := make(chan answer, 1)
	s.Enqueue(id, command, func(ack Ack, err error) { done <- answer{ack, err} })
	select {
	case a := <-done:
		return a.ack, a.err
	case <-ctx.Done():
		return Ack{}, ctx.Err()
	}
}

// Enqueue is Submit without the wait. Commands are admitted in the order of
// the calls, and those that wait together share one commit. answer is called
// once, before any follower sees the command's effects, and must not block.
func (s *Session) Enqueue(id ID, command Command, answer func(Ack, error)) {
	sub := &submission{session: s, method: command.Method(), began: s.host.cfg.Clock.Now(), answer: answer}
	if err := sub.admit(id, command); err != nil {
		sub.finish(Ack{}, err)
		return
	}
	s.post(task{size: sub.intake.Size(), decide: sub.decide, done: sub.done})
}

// View returns the session as it is once the commands submitted so far are stored.
func (s *Session) View(ctx context.Context) (*View, error) {
	view := make(chan *View, 1)
	if err := s.onLoop(ctx, func() { view <- s.view() }); err != nil {
		return nil, err
	}
	return <-view, nil
}

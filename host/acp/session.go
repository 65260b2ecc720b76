package acp

import (
	"context"
	"maps"
	"slices"
	"sync"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// session is a session that the client has open.
//
// The host is always called through handle. A call by id could load the
// session again, and it would then get the host's runner and lose the client's MCP servers.
type session struct {
	server *server
	handle *host.Session
	name   sdk.SessionId
	cwd    string

	models        []string
	fallbackModel string

	followContext context.Context
	stopFollowing context.CancelFunc
	ended         chan struct{} // closed when the client will be sent nothing more
	endCause      error         // set before ended is closed

	mu      sync.Mutex
	prompts map[host.ID]chan<- *event.TurnEnded // by turn: the prompts that wait for an answer

	// These belong to the replay, and after it to the follower.
	shownCalls      map[host.ID]sdk.ToolKind // the calls that the client knows of and that have not ended
	withdrawRequest context.CancelFunc
	replaying       bool // Text updates then share writes, and the response to the request sends the last of them.
}

func (s *server) newSession(loaded *host.Session, cwd string) *session {
	open := &session{
		server: s, handle: loaded, name: wireID(loaded.ID()), cwd: cwd,
		ended:           make(chan struct{}),
		prompts:         map[host.ID]chan<- *event.TurnEnded{},
		shownCalls:      map[host.ID]sdk.ToolKind{},
		withdrawRequest: func() {},
	}
	open.followContext, open.stopFollowing = context.WithCancel(s.lifetime)
	return open
}

// follow tells the client all that happens after view, until the session closes.
func (s *session) follow(view *host.View) {
	defer s.forget()
	s.sendCommands()
	s.sendContextUsage(view.ContextUsage())
	// A turn may be left from an earlier host, and may be waiting for the user.
	if turn := view.Running(); turn != nil {
		for _, call := range turn.Calls {
			s.sendCall(&call)
		}
	}
	s.sendPresentWait(view)
	if pending := view.Pending(); pending != nil {
		s.translate(pending.Event())
	}
	for e, err := range s.handle.Subscribe(s.followContext, view.Cursor) {
		if err != nil {
			s.endCause = err
			return
		}
		s.translate(e)
	}
}

func (s *session) forget() {
	s.stopFollowing()
	s.server.mu.Lock()
	delete(s.server.sessions, s.handle.ID())
	s.server.mu.Unlock()
	close(s.ended)
}

// close cancels the session's work and frees it.
func (s *session) close(ctx context.Context) error {
	// The host would keep a queued turn for the next load, but the client takes a close for a cancel.
	for _, turn := range s.promptedTurns() {
		s.cancelTurn(turn)
	}
	if err := s.handle.Close(ctx); err != nil {
		return err
	}
	<-s.ended
	return nil
}

func (s *session) submit(ctx context.Context, command host.Command) error {
	_, err := s.handle.Submit(ctx, host.NewID(), command)
	return err
}

// awaitTurn returns a channel that gets a turn's end, after the client has been sent the rest of that turn.
func (s *session) awaitTurn(turn host.ID) <-chan *event.TurnEnded {
	end := make(chan *event.TurnEnded, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prompts[turn] = end
	return end
}

// endTurn hands a turn's end to the prompt that waits for it, if one does.
func (s *session) endTurn(ended *event.TurnEnded) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if end, isPrompted := s.prompts[ended.Turn]; isPrompted {
		end <- ended
		delete(s.prompts, ended.Turn)
	}
}

func (s *session) abandonTurn(turn host.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.prompts, turn)
}

func (s *session) isPrompted(turn host.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.prompts[turn] != nil
}

func (s *session) promptedTurns() []host.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.prompts))
}

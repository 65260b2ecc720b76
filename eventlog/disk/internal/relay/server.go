package relay

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// transferTimeout is how long a sender that has stopped can keep a connection, in each direction.
const transferTimeout = 30 * time.Second

// Server answers for the sessions of one store. It holds no resource while it has none.
type Server struct {
	dir, name string
	logger    *slog.Logger

	mu       sync.Mutex
	sessions map[event.ID]*registration
	hangUp   func() // stops listening; nil while there are no sessions
}

type registration struct {
	handler eventlog.Handler
	leased  context.Context
}

// NewServer returns the server of the given name in dir. It touches nothing.
func NewServer(dir, name string, logger *slog.Logger) *Server {
	return &Server{dir: dir, name: name, logger: logger, sessions: map[event.ID]*registration{}}
}

// Handle passes a session's requests to handler until stop is called.
// That does not wait for handlers, since one of them may be its caller.
func (s *Server) Handle(session event.ID, handler eventlog.Handler) (stop func()) {
	leased, endLease := context.WithCancel(context.Background())
	registered := &registration{handler, leased}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = registered
	if s.hangUp == nil {
		s.hangUp = s.listen()
	}
	return func() {
		endLease()
		s.remove(session, registered)
	}
}

func (s *Server) remove(session event.ID, registered *registration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// A later session under the same id may have taken the place of one that was erased.
	if s.sessions[session] != registered {
		return
	}
	delete(s.sessions, session)
	if len(s.sessions) == 0 {
		s.hangUp()
		s.hangUp = nil
	}
}

// serve answers one connection. Once the request has been read, it is answered even if listening ends.
func (s *Server) serve(listening context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	session, request, err := readRequest(listening, conn)
	if err != nil {
		return
	}
	s.mu.Lock()
	registered := s.sessions[session]
	s.mu.Unlock()
	if registered == nil {
		return
	}
	answer := registered.handler(registered.leased, request)
	_ = conn.SetWriteDeadline(time.Now().Add(transferTimeout))
	_ = writeMessage(conn, nil, answer) // A sender that gets no answer asks again.
}

func readRequest(listening context.Context, conn net.Conn) (session event.ID, request []byte, err error) {
	stop := context.AfterFunc(listening, func() { _ = conn.Close() })
	defer stop()
	_ = conn.SetReadDeadline(time.Now().Add(transferTimeout))
	if _, err := io.ReadFull(conn, session[:]); err != nil {
		return session, nil, err
	}
	request, err = readMessage(conn)
	return session, request, err
}

package relay

import (
	"context"
	"net"
	"sync"
	"time"
)

// Under package testing/synctest, the clock moves only while every goroutine waits for another.
// One that waits on a socket would stop it for good, and hang any such test of a service that has
// a disk store. So there a server is reached through pipes in memory, and only from its own process.

// inMemory maps the name of each such server to a func() net.Conn that connects to it.
var inMemory sync.Map

// hasFakeClock reports whether the caller runs under testing/synctest, whose times have no monotonic reading.
func hasFakeClock() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the very reading that is looked for.
}

func (s *Server) listenInMemory(listening context.Context, cancel func()) (hangUp func()) {
	inMemory.Store(s.name, func() net.Conn {
		near, far := net.Pipe()
		go s.serve(listening, far)
		return near
	})
	return func() {
		inMemory.Delete(s.name)
		cancel()
	}
}

package pgtest

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
)

// Proxy passes loopback connections on to a server, and breaks them on request. It is safe for concurrent use.
type Proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu         sync.Mutex
	resumed    sync.Cond
	target     string
	links      map[*link]struct{}
	stalls     int
	lossMarker []byte // the next request that holds these bytes loses its answer
	isClosed   bool
}

// link is one client's connection, and the one to the server that carries it.
type link struct {
	client, server net.Conn
	losesAnswer    atomic.Bool
}

// NewProxy returns a proxy to the server at target. The caller closes it.
func NewProxy(target string) (*Proxy, error) {
	listener, err := listenOnLoopback()
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, target: target, links: map[*link]struct{}{}}
	p.resumed.L = &p.mu
	p.running.Go(p.accept)
	return p, nil
}

// Addr returns the address that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Cut closes every connection. New ones are still accepted.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Stall holds back all bytes, on new connections too, until resume is called.
// They are then delivered late, even if their sender has given up.
func (p *Proxy) Stall() (resume func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalls++
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stalls--
		p.resumed.Broadcast()
	})
}

// LoseAnswer lets the server run and commit the next request that holds marker,
// and closes that connection in place of passing the answer on.
func (p *Proxy) LoseAnswer(marker []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lossMarker = marker
}

// Redirect sends new connections to another server.
func (p *Proxy) Redirect(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Close closes every connection and accepts no more.
func (p *Proxy) Close() error {
	p.mu.Lock()
	p.isClosed = true
	p.resumed.Broadcast()
	p.mu.Unlock()
	err := p.listener.Close()
	p.Cut()
	p.running.Wait()
	return err
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.carry(client) })
	}
}

func (p *Proxy) carry(client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	if p.isClosed {
		l.close()
	}
	p.mu.Unlock()

	p.running.Go(func() {
		p.copy(l, client, server, func([]byte) bool { return !l.losesAnswer.Load() })
	})
	p.copy(l, server, client, func(request []byte) bool {
		p.loseAnswerIfMarked(l, request)
		return true
	})
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

// copy passes bytes on until a connection ends or pass refuses some, and then closes the link.
func (p *Proxy) copy(l *link, to, from net.Conn, pass func([]byte) bool) {
	defer l.close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		p.awaitResume()
		if err != nil || !pass(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

func (p *Proxy) awaitResume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.stalls > 0 && !p.isClosed {
		p.resumed.Wait()
	}
}

func (p *Proxy) loseAnswerIfMarked(l *link, request []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lossMarker != nil && bytes.Contains(request, p.lossMarker) {
		p.lossMarker = nil
		l.losesAnswer.Store(true)
	}
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

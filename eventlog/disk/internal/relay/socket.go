package relay

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	// maxAddressSize is the longest path that every Unix takes as a socket's address.
	maxAddressSize = 103
	// checkInterval is how often a socket that is missing, or could not be made, is made again.
	checkInterval = time.Second
	// acceptRetryDelay is the pause when a connection cannot be accepted, as for lack of descriptors.
	acceptRetryDelay = 50 * time.Millisecond
)

// listen makes the server's socket, and keeps it there until hangUp is called.
func (s *Server) listen() (hangUp func()) {
	listening, cancel := context.WithCancel(context.Background())
	if hasFakeClock() {
		return s.listenInMemory(listening, cancel)
	}
	removeDeadSockets(listening, s.dir)
	listener, err := s.bind()
	if err != nil {
		s.logger.Warn("other hosts cannot reach this one's sessions until its socket can be made", "folder", s.dir, "error", err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for {
			if listener != nil {
				s.acceptAll(listening, listener)
			} else {
				pause(listening, checkInterval)
			}
			if listening.Err() != nil {
				return
			}
			listener, _ = s.bind() // The next round tries again.
		}
	}()
	return func() {
		cancel()
		<-done
		_ = os.Remove(s.path()) // The next server to start removes what is left.
	}
}

func (s *Server) path() string { return filepath.Join(s.dir, s.name) }

// bind makes the socket. The folder's mode keeps others out before the socket has its own.
func (s *Server) bind() (listener *net.UnixListener, err error) {
	if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Chmod(s.dir, 0o700); err != nil {
		return nil, err
	}
	_ = os.Remove(s.path()) // If it stays, listening fails.
	err = withAddress(s.dir, s.name, func(address string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
		return err
	})
	if err != nil {
		return nil, err
	}
	// The address may have been an alias, which is gone.
	listener.SetUnlinkOnClose(false)
	if err := os.Chmod(s.path(), 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// acceptAll serves connections until listening ends or the socket has lost its name, and then closes it.
func (s *Server) acceptAll(listening context.Context, listener *net.UnixListener) {
	defer func() { _ = listener.Close() }()
	stop := context.AfterFunc(listening, func() { _ = listener.Close() })
	defer stop()
	for listening.Err() == nil {
		_ = listener.SetDeadline(time.Now().Add(checkInterval))
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go s.serve(listening, conn)
		case !errors.Is(err, os.ErrDeadlineExceeded):
			pause(listening, acceptRetryDelay)
		case !s.hasSocket():
			return
		}
	}
}

func (s *Server) hasSocket() bool {
	info, err := os.Lstat(s.path())
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

func pause(ctx context.Context, delay time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// removeDeadSockets removes the sockets that killed processes have left. If it takes one that
// was about to listen, that one's server makes it again.
func removeDeadSockets(ctx context.Context, dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		conn, err := dial(ctx, dir, entry.Name())
		if err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// dial never waits for the server: the system queues a connection, or refuses it.
func dial(ctx context.Context, dir, name string) (conn net.Conn, err error) {
	if connect, ok := inMemory.Load(name); ok {
		return connect.(func() net.Conn)(), nil
	}
	err = withAddress(dir, name, func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	return conn, err
}

// withAddress calls use with a path to a socket that is short enough to be its address.
func withAddress(dir, name string, use func(address string) error) error {
	if path := filepath.Join(dir, name); len(path) <= maxAddressSize {
		return use(path)
	}
	alias, release, err := shortAlias(dir)
	if err != nil {
		return err
	}
	defer release()
	return use(filepath.Join(alias, name))
}

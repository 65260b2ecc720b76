package msp

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// The reasons why ListenUnix leaves a path alone.
var (
	ErrSocketInUse = errors.New("another host is listening there: stop it, or choose another path")
	ErrNotSocket   = errors.New("something that is not a socket is there: choose another path")
)

// ListenUnix listens on a socket that only its owner can open, and that is
// removed when the listener closes. It replaces a socket that nobody listens on.
func ListenUnix(ctx context.Context, path string) (net.Listener, error) {
	listener, err := listenUnix(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	return listener, nil
}

func listenUnix(ctx context.Context, path string) (net.Listener, error) {
	// A leading @ would name an abstract socket, which has no permissions. The
	// path otherwise stays as short as it was given, since a socket's is limited.
	if !filepath.IsAbs(path) {
		path = "./" + path
	}
	// Two hosts that both find a stale socket must not each remove the other's new one.
	lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY))
	lockCtx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(lockCtx, 5*time.Millisecond); err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error { return socket.Control(restrictToOwner) }}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return ErrNotSocket
	}
	probe, err := new(net.Dialer).DialContext(ctx, "unix", path)
	switch {
	case err == nil:
		return errors.Join(ErrSocketInUse, probe.Close())
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}

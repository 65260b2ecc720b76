// Package relay carries requests between the processes that share a data directory.
// Each has one Unix socket in a private folder, for as long as it answers for any session.
//
// A connection carries one exchange. Lengths are big-endian, and an empty answer is none:
//
//	request   session (16) | length (4) | bytes
//	answer    length (4) | bytes
package relay

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"syscall"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
)

// Ask sends a request to the server of the given name in dir. The error is [eventlog.ErrNotAnswered]
// unless ctx has ended, or this process may not connect or has no descriptor to do so.
func Ask(ctx context.Context, dir, name string, session event.ID, request []byte) ([]byte, error) {
	if int64(len(request)) > math.MaxInt32 {
		return nil, fmt.Errorf("a request of %d bytes is too large to relay", len(request))
	}
	conn, err := dial(ctx, dir, name)
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.EACCES) {
		return nil, err
	}
	var answer []byte
	if err == nil {
		answer, err = exchange(ctx, conn, session, request)
	}
	switch {
	case err == nil && len(answer) > 0:
		return answer, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, eventlog.ErrNotAnswered
}

func exchange(ctx context.Context, conn net.Conn, session event.ID, request []byte) ([]byte, error) {
	defer func() { _ = conn.Close() }()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	if err := writeMessage(conn, session[:], request); err != nil {
		return nil, err
	}
	return readMessage(conn)
}

// writeMessage writes a prefix, and then a body with its length.
func writeMessage(conn net.Conn, prefix, body []byte) error {
	parts := net.Buffers{binary.BigEndian.AppendUint32(bytes.Clone(prefix), uint32(len(body)))}
	if len(body) > 0 {
		parts = append(parts, body)
	}
	_, err := parts.WriteTo(conn)
	return err
}

// readMessage reads a length and that many bytes. It takes memory as they arrive, whatever the length claims.
func readMessage(conn net.Conn) ([]byte, error) {
	var length uint32
	if err := binary.Read(conn, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	var body bytes.Buffer
	_, err := io.CopyN(&body, conn, int64(length))
	return body.Bytes(), err
}

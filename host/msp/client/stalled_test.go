package client_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/refold/refold/host/msp/client"
)

func TestACallEndsWithItsContext(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	listener := must(net.Listen("unix", path))
	defer listener.Close()
	callCtx, cancelCall := context.WithCancel(t.Context())
	defer cancelCall()

	// This host stops reading at the first byte of the first request after the handshake.
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		in := bufio.NewReader(conn)
		must(in.ReadString('\n'))
		fmt.Fprintln(conn, `{"jsonrpc":"2.0","id":1,"result":{}}`)
		must(in.ReadString('\n'))
		must(in.ReadByte())
		cancelCall()
		<-t.Context().Done()
	}()

	c := must(client.Dial(t.Context(), path, client.Options{}))
	defer c.Close(t.Context())
	tooLargeForTheSocket := map[string]string{"text": strings.Repeat("x", 4<<20)}
	if err := c.Call(callCtx, "turn/start", tooLargeForTheSocket, nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

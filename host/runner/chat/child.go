package chat

import (
	"context"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// grace is how long a child has after its input closes, and again after SIGTERM.
// Clients give a whole host about a second to exit.
const grace = 200 * time.Millisecond

// child is the input of a running server. Closing it ends the server.
type child struct {
	io.WriteCloser
	cmd       *exec.Cmd
	terminate context.CancelFunc
}

// startChild runs a stdio server. Its stderr is dropped, because servers print their settings there.
func startChild(ctx context.Context, server Server, workspace string) (mcp.Connection, error) {
	life, terminate := context.WithCancel(context.Background())
	cmd := exec.CommandContext(life, server.Command, server.Args...)
	cmd.Dir = server.Dir
	if info, err := os.Stat(workspace); cmd.Dir == "" && err == nil && info.IsDir() {
		cmd.Dir = workspace
	}
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.EqualFold(name, keyVariable)
	})
	for name, value := range server.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.WaitDelay = grace
	ownGroup(cmd)

	stdin, stdout, err := start(cmd)
	if err != nil {
		terminate()
		return nil, err
	}
	var input io.WriteCloser = &child{stdin, cmd, terminate}
	if server.ContentLength {
		input, stdout = framedWriter{input}, newFramedReader(stdout)
	}
	// Wait closes stdout. Closing it sooner would kill a server that writes as it leaves.
	return (&mcp.IOTransport{Reader: io.NopCloser(stdout), Writer: input}).Connect(ctx)
}

func start(cmd *exec.Cmd) (io.WriteCloser, io.Reader, error) {
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	return stdin, stdout, cmd.Start()
}

// Close asks, then terminates, then kills.
func (c *child) Close() error {
	defer c.terminate()
	defer time.AfterFunc(grace, c.terminate).Stop()
	defer killGroup(c.cmd)
	_ = c.WriteCloser.Close()
	return c.cmd.Wait()
}

package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

const maxInstructionBytes = 16 << 10

// client is one session's use of one server. It connects when first needed, and again after a loss.
type client struct {
	name     string
	server   Server
	session  host.Binding
	cfg      *Config
	lifetime context.Context // ends when the toolset is closed

	closingConnections sync.WaitGroup // counts the connections that have been given up and are not yet closed

	mu         sync.Mutex // held while connecting, which any cancellation cuts short, but never during a call
	conn       *connection
	tools      []agent.Tool
	failedTurn host.ID // the turn that is going on without this server
}

// offer returns the server's tools. A server that cannot start has none until the next turn.
func (c *client) offer(ctx context.Context, step *host.Step) (agent.Offer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil && c.failedTurn == step.Turn {
		return agent.Offer{}, nil
	}
	err := c.refresh(ctx)
	if err == nil {
		return agent.Offer{Tools: c.tools, Instructions: c.instructions()}, nil
	}
	// Once a turn is under way, the model is better placed to deal with the loss of a required server.
	failsTurn := c.server.Required && step.Number == 1
	if failsTurn || ctx.Err() != nil || c.lifetime.Err() != nil {
		return agent.Offer{}, err
	}
	c.failedTurn = step.Turn
	c.cfg.Logger.Warn("going on without an MCP server", "session", c.session.Session, "server", c.name, "cause", err)
	return agent.Offer{}, nil
}

func (c *client) instructions() string {
	text := strings.TrimSpace(c.conn.session.InitializeResult().Instructions)
	if text == "" || len(c.tools) == 0 {
		return ""
	}
	text = fold.Clean(c.cfg.Secrets.Redact(text), maxInstructionBytes)
	return fmt.Sprintf("The server of the tools named %s%s* gives these instructions for them:\n%s", toolPrefix(c.name), separator, text)
}

func (c *client) find(ctx context.Context, name string) (agent.Tool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx); err != nil {
		return agent.Tool{}, err
	}
	i := slices.IndexFunc(c.tools, func(tool agent.Tool) bool { return tool.Name == name })
	if i < 0 {
		return agent.Tool{}, agent.ErrUnknownTool
	}
	return c.tools[i], nil
}

// acquireConnection returns a live connection, which is not closed before the caller has called its callsUnderWay.Done.
func (c *client) acquireConnection(ctx context.Context) (*connection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx); err != nil {
		return nil, err
	}
	c.conn.callsUnderWay.Add(1)
	return c.conn, nil
}

// refresh leaves the client with a live connection and its current tools, or with neither.
func (c *client) refresh(ctx context.Context) error {
	if err := cmp.Or(ctx.Err(), c.lifetime.Err()); err != nil {
		return err
	}
	if c.conn != nil && c.conn.transport.lost.Load() {
		c.disconnect()
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.StartTimeout)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()

	err := c.connectAndList(ctx)
	if errors.Is(err, errSessionExpired) {
		c.disconnect()
		err = c.connectAndList(ctx)
	}
	if err == nil {
		return nil
	}
	c.disconnect()
	return c.startError(ctx, err)
}

func (c *client) connectAndList(ctx context.Context) error {
	if c.conn == nil {
		server, err := c.server.inWorkspace(c.session.Workspace)
		if err != nil {
			return err
		}
		c.conn, err = dial(ctx, server, c.cfg)
		if err != nil {
			return err
		}
	}
	// The flag is set first, so that a change announced during the listing clears it again.
	wasCurrent := c.conn.transport.toolsCurrent.Swap(true)
	if wasCurrent {
		return nil
	}
	listed, err := c.conn.listTools(ctx)
	c.tools = c.agentTools(listed, c.conn.identity)
	return c.conn.transport.withProcessOutput(err)
}

func (c *client) startError(ctx context.Context, err error) error {
	if _, ok := errors.AsType[*directoryError](err); ok {
		return fmt.Errorf("cannot start MCP server %q: %s", c.name, c.cfg.Secrets.Quote(err.Error()))
	}
	cause := c.explain(err)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		cause = fmt.Sprintf("no answer in %v", c.cfg.StartTimeout)
	}
	return fmt.Errorf("cannot connect to MCP server %q (%s): check its settings%s", c.name, cause, c.quoteStderr(err))
}

// explain returns the safe part of what err says.
func (c *client) explain(err error) string {
	if exit, ok := errors.AsType[*processError](err); ok && exit.status != "" {
		return "it ended with " + exit.status
	}
	if errors.Is(err, io.EOF) {
		return "it hung up"
	}
	return c.cfg.Secrets.Explain(err)
}

// quoteStderr returns a last sentence for the report of err, if the server's process wrote to its stderr.
func (c *client) quoteStderr(err error) string {
	const maxQuoteBytes = 2 << 10
	exit, ok := errors.AsType[*processError](err)
	if !ok {
		return ""
	}
	// Cutting comes after redacting, so that it cannot leave half of a secret.
	text := strings.TrimSpace(c.cfg.Secrets.RedactFailure(exit.stderr))
	if text == "" {
		return ""
	}
	text = text[max(0, len(text)-maxQuoteBytes):]
	return ". Its stderr ends: " + strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
}

// disconnect gives up the connection. It is closed once its calls have ended,
// because closing it sooner would lose the results of those that are running.
func (c *client) disconnect() {
	conn := c.conn
	c.conn = nil
	c.tools = nil
	if conn == nil {
		return
	}
	c.closingConnections.Go(func() {
		defer context.AfterFunc(c.lifetime, conn.close)()
		conn.callsUnderWay.Wait()
		conn.close()
	})
}

// close returns when the server is gone. The client's lifetime must have ended.
func (c *client) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.disconnect()
	c.closingConnections.Wait()
}

package chat

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

const (
	// maxTools ends a listing that would otherwise page for ever.
	maxTools = 4096
	// codeTransportFailed marks the JSON-RPC error that the SDK makes up when it gets none.
	codeTransportFailed = -32005
)

// link is a session's tie to one MCP server. It connects when first needed, and again after a loss.
type link struct {
	name        string
	server      Server
	session     host.Binding
	cfg         *Config
	secrets     secrets         // kept out of errors
	credentials secrets         // kept out of results too
	life        context.Context // ends when the runner is closed

	mu       sync.Mutex // held while connecting, which any cancellation cuts short, but never during a call
	conn     *connection
	tools    []tool
	failedIn host.ID // the turn that is going on without this server
}

// offer returns the server's tools. A server that cannot start has none until the next turn.
func (l *link) offer(ctx context.Context, step *host.Step) ([]tool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil && l.failedIn == step.Turn {
		return nil, nil
	}
	err := l.connect(ctx)
	switch {
	case err == nil || ctx.Err() != nil:
		return l.tools, err
	case l.server.Required && step.Number == 1: // later, the model is better placed to deal with the loss
		return nil, err
	}
	l.failedIn = step.Turn
	l.cfg.Logger.Warn("going on without an MCP server", "session", l.session.Session, "server", l.name, "cause", err)
	return nil, nil
}

// call sends a call once. Sending it again could repeat its effect.
func (l *link) call(ctx context.Context, call event.Call) (string, error) {
	conn, name, err := l.find(ctx, call.Tool)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	ctx, raw := withRawResponse(ctx)
	result, err := conn.session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(call.Args)})
	response := raw.Load()
	switch {
	case err == nil && result.NeedsInput():
		return "", fmt.Errorf("MCP server %q asked for input, which this client cannot give", l.name)
	case err == nil && result.IsError:
		return "", errors.New(cmp.Or(l.secrets.redact(outputOf(result, response.Result)), "the tool failed and gave no reason"))
	case err == nil:
		return l.credentials.redact(outputOf(result, response.Result)), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	}
	refused, ok := errors.AsType[*jsonrpc.Error](err)
	if !ok || response == nil { // a refusal by HTTP status may mean that the server has lost its session
		conn.close()
	}
	if ok && refused.Code != codeTransportFailed {
		return "", fmt.Errorf("MCP server %q refused the call: %s", l.name, l.secrets.quote(refused.Message))
	}
	return "", fmt.Errorf("MCP server %q failed during the call, which may or may not have run: %s", l.name, l.secrets.explain(err))
}

// find returns a live connection, and the server's name for a tool.
func (l *link) find(ctx context.Context, name string) (*connection, string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.connect(ctx); err != nil {
		return nil, "", err
	}
	i := slices.IndexFunc(l.tools, func(t tool) bool { return t.Name == name })
	if i < 0 {
		return nil, "", unknownTool(name)
	}
	return l.conn, l.tools[i].remoteName, nil
}

// connect leaves the link with a live connection and its current tools, or with neither.
func (l *link) connect(ctx context.Context) error {
	if l.conn != nil && l.conn.lost.Load() {
		l.disconnect()
	}
	if err := errors.Join(ctx.Err(), l.life.Err()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, l.cfg.StartTimeout)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()

	var err error
	if l.conn == nil {
		l.conn, err = dial(ctx, l.server, l.session.Workspace, l.cfg.Version)
	}
	if err == nil && !l.conn.listed.Swap(true) {
		l.tools, err = l.list(ctx)
	}
	if err == nil {
		return nil
	}
	l.disconnect()
	cause := l.secrets.explain(err)
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		cause = fmt.Sprintf("no answer in %v", l.cfg.StartTimeout)
	case errors.Is(err, io.EOF):
		cause = "it exited or hung up"
	}
	return fmt.Errorf("cannot connect to MCP server %q (%s): check its settings, and try it by hand to see what it says", l.name, cause)
}

func (l *link) list(ctx context.Context) ([]tool, error) {
	conn := l.conn
	defer context.AfterFunc(ctx, conn.close)() // a write to a full pipe ignores ctx
	var tools []tool
	seen, source := map[string]bool{}, l.server.source()
	for cursor := ""; len(tools) <= maxTools; {
		pageCtx, raw := withRawResponse(ctx)
		page, err := conn.session.ListTools(pageCtx, &mcp.ListToolsParams{Cursor: cursor})
		if refused, ok := errors.AsType[*jsonrpc.Error](err); ok && refused.Code == jsonrpc.CodeMethodNotFound {
			return nil, nil // it has only prompts or resources
		}
		if err != nil {
			return nil, err
		}
		schemas := exactSchemas(raw.Load())
		for _, t := range page.Tools {
			if name := toolName(l.name, t.Name); !seen[name] {
				seen[name] = true
				definition := openai.FunctionDefinition{Name: name, Description: t.Description, Parameters: parameters(t, schemas[t.Name])}
				tools = append(tools, tool{definition, t.Name, source})
			}
		}
		if cursor = page.NextCursor; cursor == "" {
			return tools, nil
		}
	}
	return nil, fmt.Errorf("it lists more than %d tools", maxTools)
}

func (l *link) disconnect() {
	if l.conn != nil {
		l.conn.close()
	}
	l.conn, l.tools = nil, nil
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disconnect()
}

package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

const (
	// idempotencyKeyMember is where a call's _meta holds its [agent.Call.Key].
	idempotencyKeyMember = "refold/idempotencyKey"
	// codeTransportFailed marks the JSON-RPC error that the SDK makes up when it gets none.
	codeTransportFailed = -32005
)

// toolCall is a permitted call of one of a server's tools.
type toolCall struct {
	tool     string // the server's own name for it
	args     json.RawMessage
	identity string // of the server that the call was permitted for
}

// call runs a call at most once. It is sent a second time only when the server has said that the first did not run.
func (c *client) call(ctx context.Context, call toolCall) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.lifetime, cancel)()

	output, err := c.send(ctx, call)
	if errors.Is(err, errSessionExpired) {
		return c.send(ctx, call)
	}
	return output, err
}

func (c *client) send(ctx context.Context, call toolCall) (string, error) {
	conn, err := c.acquireConnection(ctx)
	if err != nil {
		return "", err
	}
	defer conn.callsUnderWay.Done()
	if conn.identity != call.identity {
		return "", fmt.Errorf("MCP server %q now runs in another directory, so the call did not run: make it again", c.name)
	}

	params := &sdk.CallToolParams{Name: call.tool, Arguments: call.args}
	if key := agent.CallFrom(ctx).Key; key != (host.ID{}) {
		params.Meta = sdk.Meta{idempotencyKeyMember: key.String()}
	}
	ctx, rawResponse := withRawResponse(ctx)
	result, err := conn.session.CallTool(ctx, params)
	response := rawResponse.Load()
	if err != nil && ctx.Err() != nil {
		return "", ctx.Err()
	}
	if err != nil {
		return "", c.callError(conn, response, err)
	}
	if result.NeedsInput() {
		return "", fmt.Errorf("MCP server %q asked for input, which this client cannot give", c.name)
	}
	output := outputOf(result, response.Result)
	if result.IsError {
		return "", errors.New(cmp.Or(output, "the tool failed and gave no reason"))
	}
	return output, nil
}

// callError explains a call that has no result, and gives up the connection unless the server itself answered.
func (c *client) callError(conn *connection, response *jsonrpc.Response, err error) error {
	refusal, isRefusal := errors.AsType[*jsonrpc.Error](err)
	if !isRefusal || response == nil { // a refusal by HTTP status may mean that the server has lost its session
		conn.transport.lost.Store(true)
	}
	if errors.Is(err, errSessionExpired) {
		return fmt.Errorf("MCP server %q did not run the call: %w", c.name, errSessionExpired)
	}
	if isRefusal && refusal.Code != codeTransportFailed {
		return fmt.Errorf("MCP server %q refused the call: %s", c.name, c.cfg.Secrets.Quote(refusal.Message))
	}
	err = conn.transport.withProcessOutput(err)
	return fmt.Errorf("MCP server %q failed during the call, which may or may not have run: %s%s", c.name, c.explain(err), c.quoteStderr(err))
}

package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
)

const (
	// idempotencyKeyMember is where a call's _meta holds its [agent.Call.Key].
	idempotencyKeyMember = "refold/idempotencyKey"

	// maxLateAnswer is how long a call that was cancelled or timed out may still say that it had its effect.
	maxLateAnswer = 5 * time.Minute

	// These bound the pause before a server that says "not yet" is asked again.
	minRoundDelay = 50 * time.Millisecond
	maxRoundDelay = 2 * time.Second
)

// answer is a tool's result, or why there is none.
type answer struct {
	result *sdk.CallToolResult
	raw    json.RawMessage // the result as its server wrote it
	err    error
}

// call runs a call at most once. Its error is the tool's own, or is marked by [agent.NoEffect] or [agent.Unknown].
func (s *sessionServer) call(ctx context.Context, tool serverTool, args json.RawMessage) (string, error) {
	params := sdk.CallToolParams{Name: tool.ownName, Arguments: args}
	got := s.send(ctx, tool, params)
	if didNotRun(got.err) {
		return "", s.notRunError(got.err)
	}
	// A server may have begun the work, and want to be asked again with its state. No later failure undoes that.
	for delay := minRoundDelay; got.asksForAnotherRound(); delay = min(2*delay, maxRoundDelay) {
		params.RequestState = got.result.RequestState
		select {
		case <-time.After(delay):
			got = s.send(ctx, tool, params)
		case <-ctx.Done():
			got = answer{err: ctx.Err()}
		}
	}
	switch {
	case got.err != nil:
		return "", s.unknownError(got.err)
	case got.result.NeedsInput():
		return "", fmt.Errorf("MCP server %q asked for input, which this client cannot give", s.name)
	}
	output, images := outputOf(got.result, got.raw)
	if got.result.IsError {
		return "", errors.New(cmp.Or(output, "the tool failed and gave no reason"))
	}
	agent.Attach(ctx, images...)
	return output, nil
}

func (a answer) asksForAnotherRound() bool {
	return a.err == nil && a.result.NeedsInput() && len(a.result.InputRequests) == 0
}

// send sends a request a second time only if the server has forgotten its session, and so did not take the first.
func (s *sessionServer) send(ctx context.Context, tool serverTool, params sdk.CallToolParams) answer {
	got := s.sendOnce(ctx, tool, params)
	if isSessionExpired(got.err) {
		return s.sendOnce(ctx, tool, params)
	}
	return got
}

func (s *sessionServer) sendOnce(ctx context.Context, tool serverTool, params sdk.CallToolParams) answer {
	starting, cancel := s.whileStarting(ctx)
	conn, err := s.acquire(starting)
	cancel()
	if err != nil {
		return answer{err: &notSentError{err}}
	}
	defer conn.users.Done()
	if conn.identity != tool.Source {
		return answer{err: &notSentError{errors.New("it now runs in another directory, so make the call again")}}
	}

	// The request outlives ctx, so that an answer which comes after a cancel is still heard.
	listening, x := conn.transport.begin(context.WithoutCancel(ctx))
	stopListening := func() { x.abort(context.Canceled) }
	defer stopListening()
	defer context.AfterFunc(s.lifetime, stopListening)()

	params.Meta = sdk.Meta{"progressToken": x.progressToken}
	if key := agent.CallFrom(ctx).Key; key != (host.ID{}) {
		params.Meta[idempotencyKeyMember] = key.String()
	}
	if span := host.TraceOf(ctx); span.Parent != "" {
		params.Meta["traceparent"] = span.Parent
		if span.State != "" {
			params.Meta["tracestate"] = span.State
		}
	}
	answered := make(chan answer, 1)
	go func() { answered <- conn.callTool(listening, x, &params) }()
	for {
		select {
		case got := <-answered:
			return got
		case report := <-x.progress:
			agent.Progress(ctx, progressText(report))
		case <-ctx.Done():
			if !x.sending.Load() || tool.ReadOnly || conn.cancelsByHangingUp() {
				stopListening()
				return <-answered
			}
			defer time.AfterFunc(maxLateAnswer, stopListening).Stop()
			go conn.transport.askToCancel(listening, x.request.Load())
			return <-answered
		}
	}
}

func (c *connection) callTool(ctx context.Context, x *exchange, params *sdk.CallToolParams) answer {
	result, err := c.session.CallTool(ctx, params)
	if err := c.transport.end(ctx, x, err); err != nil {
		c.transport.noteFailure(err)
		return answer{err: c.transport.withProcessOutput(err)}
	}
	return answer{result: result, raw: x.response.Load().Result}
}

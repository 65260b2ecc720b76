package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/refold/refold/host/runner/agent"
)

// codeTransportFailed marks the JSON-RPC error that the SDK makes up when it gets none.
const codeTransportFailed = -32005

// notSentError is a failure that came before any byte of a request could reach its server.
type notSentError struct{ error }

func (e *notSentError) Unwrap() error { return e.error }

// badResult matches the words with which the TypeScript SDK says "invalid parameters" of a tool's result, after it has run.
var badResult = regexp.MustCompile(`Invalid tools/call result|Output validation error|structured content`)

// noSession matches the words of the 400 with which many servers, after a restart, turn away a session that they never had.
var noSession = regexp.MustCompile(`No valid session ID provided|Server not initialized`)

// didNotRun reports whether a call's failure proves that the tool never started. Any doubt is a no.
func didNotRun(err error) bool {
	if _, ok := errors.AsType[*notSentError](err); ok {
		return true
	}
	if answer, ok := errors.AsType[*httpError](err); ok {
		switch answer.status {
		case http.StatusUnauthorized, http.StatusNotFound, http.StatusTooManyRequests:
			return true
		case http.StatusBadRequest:
			if answer.refusal != nil && noSession.MatchString(answer.refusal.Message) {
				return true
			}
		}
		if isClientError := answer.status/100 == 4; !isClientError {
			return false
		}
	}
	refusal := refusalIn(err)
	if refusal == nil {
		return false
	}
	switch refusal.Code {
	case jsonrpc.CodeInvalidParams:
		return !badResult.MatchString(refusal.Message)
	case jsonrpc.CodeMethodNotFound, sdk.CodeURLElicitationRequired,
		sdk.CodeHeaderMismatch, sdk.CodeMissingRequiredClientCapabilities, sdk.CodeUnsupportedProtocolVersion:
		return true
	}
	return false
}

// refusalIn returns the JSON-RPC error that a server sent, or nil if err has none.
func refusalIn(err error) *jsonrpc.Error {
	if answer, ok := errors.AsType[*httpError](err); ok {
		return answer.refusal
	}
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok && refusal.Code != codeTransportFailed {
		return refusal
	}
	return nil
}

// notRunError tells the model why a call did not run.
func (e *entry) notRunError(err error) error {
	refusal := refusalIn(err)
	answer, isHTTP := errors.AsType[*httpError](err)
	if refusal != nil && (!isHTTP || answer.status == http.StatusBadRequest) {
		return agent.NoEffect(fmt.Errorf("MCP server %q refused the call: %s%s", e.name, e.cfg.Secrets.Quote(refusal.Message), e.pagesToVisit(refusal)))
	}
	return agent.NoEffect(fmt.Errorf("MCP server %q did not run the call: %s%s%s", e.name, e.explain(err), e.pagesToVisit(refusal), e.quoteStderr(err)))
}

// unknownError tells the model why nobody knows whether a call ran.
func (e *entry) unknownError(err error) error {
	return agent.Unknown(fmt.Errorf("MCP server %q failed during the call, which may or may not have run: %s%s", e.name, e.explain(err), e.quoteStderr(err)))
}

// pagesToVisit returns a last sentence for a refusal that wants the user to open a page, as for a login.
func (e *entry) pagesToVisit(refusal *jsonrpc.Error) string {
	if refusal == nil || refusal.Code != sdk.CodeURLElicitationRequired {
		return ""
	}
	var data struct {
		Elicitations []struct{ Message, URL string }
	}
	_ = json.Unmarshal(refusal.Data, &data) // without them, the message has to do
	var pages strings.Builder
	for _, page := range data.Elicitations {
		// A link is often longer than a quotation may be, and is useless in part.
		fmt.Fprintf(&pages, "\nBefore the call is made again, the user must open %s (%s)", e.cfg.Secrets.RedactFailure(page.URL), e.cfg.Secrets.Quote(page.Message))
	}
	return pages.String()
}

func (e *entry) startError(ctx context.Context, err error) error {
	if _, ok := errors.AsType[*directoryError](err); ok {
		return fmt.Errorf("cannot start MCP server %q: %s", e.name, e.cfg.Secrets.Quote(err.Error()))
	}
	cause := e.explain(err)
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		cause = fmt.Sprintf("no answer in %v", e.cfg.StartTimeout)
	}
	return fmt.Errorf("cannot connect to MCP server %q (%s): check its settings%s", e.name, cause, e.quoteStderr(err))
}

// explain returns the safe part of what err says.
func (e *entry) explain(err error) string {
	if exit, ok := errors.AsType[*processError](err); ok && exit.status != "" {
		return "it ended with " + exit.status
	}
	if answer, ok := errors.AsType[*httpError](err); ok {
		return e.cfg.Secrets.Quote(answer.Error())
	}
	if errors.Is(err, io.EOF) {
		return "it hung up"
	}
	return e.cfg.Secrets.Explain(err)
}

// quoteStderr returns a last sentence for the report of err, if the server's process wrote to its stderr.
func (e *entry) quoteStderr(err error) string {
	const maxQuoteBytes = 2 << 10
	exit, ok := errors.AsType[*processError](err)
	if !ok {
		return ""
	}
	// Cutting comes after redacting, so that it cannot leave half of a secret.
	text := strings.TrimSpace(e.cfg.Secrets.RedactFailure(exit.stderr))
	if text == "" {
		return ""
	}
	text = text[max(0, len(text)-maxQuoteBytes):]
	return ". Its stderr ends: " + strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
}

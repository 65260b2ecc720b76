package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

const checkURL = "check the URL (--base-url), which usually ends in /v1"

// Servers agree on few codes, so most failures can be told only by their words.
var (
	saysOverflow = lazyregexp.New(`(?i)context_length_exceeded|exceed_context_size_error|too_many_prompt_tokens|` +
		`(prompt|input|messages) (is )?too long|exceeded max context|longer than the model.s context|` +
		`maximum (context|prompt|model) length|exceeds the maximum number of tokens|exceeds? (the )?context (window|limit)|exceeded model token limit`)
	statedWindow = lazyregexp.New(`(?i)maximum (?:context|prompt|model) length (?:is|of) (\d+)|(\d+) maximum context length|` +
		`> (\d+) maximum|tokens allowed \(?(\d+)|context limit: [\d +]+> (\d+)|model token limit: (\d+)|context length \((\d+) tokens`)
	// statedOutput matches the tokens that a server has set aside for the reply, within the stated window.
	statedOutput = lazyregexp.New(`(\d+) in the (?:completion|output)|requested (\d+) output tokens|context limit: \d+ \+ (\d+)`)

	saysBadKey   = lazyregexp.New(`(?i)API key not valid|pass a valid API key|incorrect API key`)
	saysFiltered = lazyregexp.New(`(?i)content_filter|content_policy|cyber_policy|(prompt|input) was flagged`)
	saysBadCall  = lazyregexp.New(`tool_use_failed|output_parse_failed`)
	// blamesSchema is read before the patterns that a property's name could match.
	blamesSchema     = lazyregexp.New(`(?i)input_schema|function_?declarations|invalid schema|\btools[.\[]\d`)
	saysNoCredit     = lazyregexp.New(`insufficient_quota`)
	saysNeedsAPI     = lazyregexp.New(`(?i)(use|supported in) (the )?/?v1/responses`)
	saysNoTools      = lazyregexp.New(`(?i)not support (tool|function)|support tool use|tools? (use |calling )?(is|are) not supported|tool choice requires|requires --jinja`)
	mentionsImages   = lazyregexp.New(`(?i)image|\bvision|multi-?modal`)
	mentionsState    = lazyregexp.New(`(?i)signature|encrypted|reasoning_(content|details)|extra_content|reasoning\W+item|thinking\W+blocks?`)
	mentionsEffort   = lazyregexp.New(`(?i)effort|\bthink|\breasoning\b`)
	mentionsTemplate = lazyregexp.New(`(?i)jinja|chat template|roles must alternate`)
)

// statusOfLabel gives the HTTP status that an error inside a stream stands for.
var statusOfLabel = map[string]int{
	"invalid_request_error": http.StatusBadRequest,
	"invalid_prompt":        http.StatusBadRequest,
	"invalid_image":         http.StatusBadRequest,
	"authentication_error":  http.StatusUnauthorized,
	"permission_error":      http.StatusForbidden,
	"not_found_error":       http.StatusNotFound,
	"rate_limit_error":      http.StatusTooManyRequests,
	"rate_limit_exceeded":   http.StatusTooManyRequests,
}

// Permanent returns a failure that another attempt would not mend.
func Permanent(format string, args ...any) error {
	return &agent.ModelError{Class: agent.Permanent, Message: fmt.Sprintf(format, args...)}
}

// Transient returns a failure that may pass.
func Transient(format string, args ...any) error {
	return &agent.ModelError{Class: agent.Transient, Message: fmt.Sprintf(format, args...)}
}

func misconfigured(message string) error {
	return &agent.ModelError{Class: agent.Misconfigured, Message: message}
}

func isModelError(err error) bool {
	_, ok := errors.AsType[*agent.ModelError](err)
	return ok
}

// explain turns a server's report about request into an error that can be acted on and shown.
func (c *Client) explain(r *serverFailure, request *agent.Request) *agent.ModelError {
	failure := &agent.ModelError{Message: "the model's stream reported an error"}
	if !r.inStream {
		failure.Message = fmt.Sprintf("the model endpoint answered HTTP %d", r.status)
		failure.Status = r.status
	}
	if cause := c.secrets.Quote(r.message); cause != "" {
		failure.Message += " (" + cause + ")"
	}

	var advice string
	failure.Class, advice = r.classify(request)
	switch {
	case r.shouldRetry == "true":
		failure.Class, advice = agent.Transient, ""
	case r.shouldRetry == "false" && failure.Class == agent.Transient:
		failure.Class = agent.Permanent
	}
	switch failure.Class {
	case agent.Transient:
		failure.Status = r.effectiveStatus()
		failure.RetryAfter = cmp.Or(r.retryAfter, wordedDelay(r.message))
	case agent.Overflow:
		window := cmp.Or(r.window, numberIn(statedWindow, r.message))
		output := numberIn(statedOutput, r.message)
		if window > 0 && output >= window {
			failure.Class = agent.Misconfigured
			advice = "the limit on a reply's tokens leaves no room for a prompt, so lower it"
		} else if window > 0 {
			failure.Window = window - output
		}
	}
	if advice != "" {
		failure.Message += ": " + advice
	}
	return failure
}

// effectiveStatus returns the HTTP status, or for an error inside a stream the status that it stands for, or zero.
func (r *serverFailure) effectiveStatus() int {
	status := r.status
	for _, label := range r.labels {
		status = cmp.Or(status, statusOfLabel[label])
	}
	return status
}

// mayBlameRequest reports whether the words of r are worth reading for what the request did wrong.
func (r *serverFailure) mayBlameRequest() bool {
	switch r.effectiveStatus() {
	case 0, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity:
		return true
	case http.StatusNotFound: // OpenRouter finds no provider that takes the request.
		return true
	case http.StatusInternalServerError: // llama.cpp answers so for whatever its model cannot take.
		return true
	}
	return false
}

// classify returns the class of r, and the way out if the server's words may not give it.
func (r *serverFailure) classify(request *agent.Request) (class agent.ErrorClass, advice string) {
	status, text := r.effectiveStatus(), r.text()
	hasImages := slices.ContainsFunc(request.Messages, event.Message.HasImages)
	hasState := slices.ContainsFunc(request.Messages, func(m event.Message) bool { return m.State != nil })
	says := func(pattern *lazyregexp.Regexp) bool { return r.mayBlameRequest() && pattern.MatchString(text) }

	switch {
	case status == http.StatusUnauthorized, says(saysBadKey):
		return agent.Unauthorized, "set REFOLD_API_KEY, or the Key of the model's Config, to a key that it accepts"
	case saysNoCredit.MatchString(text):
		return agent.Permanent, ""
	case says(saysFiltered), status == http.StatusForbidden && saysFiltered.MatchString(text):
		return agent.Filtered, ""
	case says(saysBadCall):
		return agent.Garbled, ""
	case says(saysOverflow):
		return agent.Overflow, ""
	case says(saysNeedsAPI):
		return agent.Misconfigured, "call this model through the Responses API (--api responses)"
	case says(saysNoTools) && len(request.Tools) > 0:
		return agent.ToolsUnsupported, ""
	case status == http.StatusBadRequest && blamesSchema.MatchString(text):
		return agent.Refused, ""
	case says(mentionsImages) && hasImages:
		return agent.ImagesRefused, ""
	case status == http.StatusNotFound:
		return agent.Permanent, "check the model's name, and " + checkURL
	case says(mentionsTemplate):
		return agent.Refused, ""
	case status == 0, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return agent.Transient, ""
	case says(mentionsState) && hasState:
		return agent.StateRefused, ""
	case says(mentionsEffort) && !says(mentionsState) && request.Effort != "":
		return agent.EffortUnsupported, ""
	case r.mayBlameRequest():
		return agent.Refused, ""
	case status < http.StatusBadRequest:
		return agent.Permanent, "a redirect to another host is not followed, so give the final URL (--base-url)"
	}
	return agent.Permanent, ""
}

// numberIn returns the number that one of pattern's groups finds in text, or zero.
func numberIn(pattern *lazyregexp.Regexp, text string) int64 {
	groups := pattern.FindStringSubmatch(text)
	if groups == nil {
		return 0
	}
	number, err := strconv.ParseInt(cmp.Or(groups[1:]...), 10, 32)
	if err != nil {
		return 0
	}
	return number
}

package agui

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// refusal is an error of the protocol, as opposed to one of the host.
type refusal struct {
	status  int
	message string
}

func (e *refusal) Error() string { return e.message }

func refuse(status int, format string, args ...any) error {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return refuse(http.StatusBadRequest, format, args...)
}

func is[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

// StatusOf returns the HTTP status for an error of a host. A service can use it
// in its own routes. With 429 or 503, the same request may succeed later. With
// 500, the error's text may hold a path or an address, so log it and do not show it.
func StatusOf(err error) int {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused.status
	}
	if is[*event.IDError](err) || is[*host.PageTokenError](err) {
		return http.StatusBadRequest
	}
	switch failure := adapter.Classify(err); failure.Class {
	case adapter.Invalid, adapter.UnknownCursor:
		return http.StatusBadRequest
	case adapter.Rejected:
		return http.StatusConflict
	case adapter.RequestMismatch:
		return statusOfMismatch(err)
	case adapter.SessionNotFound, adapter.TurnNotFound:
		return http.StatusNotFound
	case adapter.Truncated:
		return http.StatusGone
	case adapter.Backpressured:
		return http.StatusTooManyRequests
	case adapter.Unsupported:
		return http.StatusNotImplemented
	case adapter.Overloaded, adapter.SessionInUse, adapter.SessionNotLoaded, adapter.ShuttingDown:
		return http.StatusServiceUnavailable
	default:
		if failure.Retryable || is[*host.StorageError](err) || is[*host.AppendError](err) {
			return http.StatusServiceUnavailable
		}
		return http.StatusInternalServerError
	}
}

func statusOfMismatch(err error) int {
	mismatch, _ := errors.AsType[*host.RequestError](err)
	switch mismatch.Problem {
	case fold.ApprovalNotFound, fold.PromptNotFound:
		return http.StatusNotFound
	case fold.ApprovalChoiceInvalid, fold.AnswerInvalid:
		return http.StatusBadRequest
	}
	return http.StatusConflict
}

// explain returns an error's status and what a caller is told of it. It logs what the caller is not told.
func (s *handler) explain(err error) (status int, message string) {
	status = StatusOf(err)
	failure := adapter.Classify(err)
	switch {
	case is[*refusal](err):
	case failure.Class == adapter.SessionNotFound:
		return status, "there is no such thread: start one with a prompt"
	case failure.Class == adapter.ShuttingDown:
		return status, "this server is shutting down: send the same request again"
	case failure.Class == adapter.SessionInUse:
		return status, "another server has this thread: send the same request again later"
	case failure.Class == adapter.Internal && status >= http.StatusInternalServerError:
		s.cfg.Logger.Error("an AG-UI request failed", "error", err)
		return status, "the server failed, and its log says why: it is safe to send the same request again"
	}
	return status, err.Error()
}

func (s *handler) writeError(w http.ResponseWriter, err error) {
	status, message := s.explain(err)
	if status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, status, map[string]string{"error": message})
}

func writeJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(newTimedWriter(w)).Encode(body) // it fails only if the caller has left
}

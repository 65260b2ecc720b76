package inspect

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// problem says what has happened, and what to do about it.
type problem struct {
	Status        int
	Title, Advice string
	Command       string // to run in a shell
	Field         string // the name of the form's field that is wrong
	Back          string // the path of a session that can still be shown
}

func (p *problem) Error() string { return p.Title + ": " + p.Advice }

var (
	errNoPage    = &problem{Status: http.StatusNotFound, Title: "There is no such page", Advice: "Check the address, or start from the inbox."}
	errNoSession = &problem{
		Status: http.StatusNotFound, Title: "This session is not here",
		Advice: "It has been deleted, it is in another store, or it is outside your labels. Check its id, or search the sessions.",
	}
	errMayNotAct = &problem{Status: http.StatusForbidden, Title: "You may only look", Advice: "Nothing was done. Ask somebody who may act."}
)

func badField(field, format string, args ...any) *problem {
	return &problem{Status: http.StatusUnprocessableEntity, Title: "Nothing was done", Advice: sentence(fmt.Sprintf(format, args...)), Field: field}
}

func is[E error](err error) bool {
	_, found := errors.AsType[E](err)
	return found
}

func (v *visit) showProblem(err error) {
	p := v.explain(err)
	if err := v.show(page{template: "problem", status: p.Status, Title: p.Title, Content: p}); err != nil {
		http.Error(v.w, p.Error(), p.Status)
	}
}

// explain returns what a viewer is told of an error. The text of a fault may hold a path or an address, so that goes to the log.
func (v *visit) explain(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	if damage, ok := errors.AsType[*host.CorruptError](err); ok {
		v.logger.Error("the inspector found a damaged session", "session", damage.Session, "error", err)
		return &problem{
			Status: http.StatusInternalServerError, Title: "This session's log is damaged", Command: "refold repair " + damage.Session.String(),
			Advice: "Restore it from a backup, or copy all that is readable into a new session. A repair leaves the original alone.",
		}
	}
	say := func(status int, title string) *problem {
		return &problem{Status: status, Title: title, Advice: sentence(err.Error())}
	}
	back := "sessions/" + v.PathValue("session")
	switch failure := adapter.Classify(err); {
	case is[*eventlog.FormatError](err), is[*event.UnknownKindError](err):
		return &problem{Status: http.StatusNotImplemented, Title: "A newer Refold wrote this session", Advice: "Upgrade this one to read it."}
	case failure.Class == adapter.SessionNotFound:
		return errNoSession
	case failure.Class == adapter.Truncated:
		return &problem{Status: http.StatusGone, Title: "This part of the session was pruned", Advice: "Only an earlier export or backup has it. The later turns are still here.", Back: back}
	case failure.Class == adapter.TurnNotFound, failure.Class == adapter.UnknownCursor, is[*host.RequestNotFoundError](err):
		return &problem{Status: http.StatusNotFound, Title: "The log does not have that", Advice: sentence(err.Error()), Back: back}
	case failure.Class == adapter.Invalid, is[*host.PageTokenError](err):
		return say(http.StatusBadRequest, "That is not valid")
	case failure.Class == adapter.Rejected, failure.Class == adapter.RequestMismatch, failure.Class == adapter.Unsupported,
		is[*host.CallError](err), is[*host.PoolError](err), is[*host.CeilingError](err):
		return say(http.StatusConflict, "Nothing was done")
	case failure.Retryable:
		return &problem{Status: http.StatusServiceUnavailable, Title: "The session's host is busy or stopping", Advice: "Try again in a moment. Nothing is done twice."}
	}
	v.logger.Error("a request to the inspector failed", "error", err)
	const advice = "The server's log says why. It is safe to try again, since nothing is done twice."
	if is[*host.StorageError](err) || is[*host.AppendError](err) {
		return &problem{Status: http.StatusServiceUnavailable, Title: "The store is failing or out of reach", Advice: advice}
	}
	return &problem{Status: http.StatusInternalServerError, Title: "The server failed", Advice: advice}
}

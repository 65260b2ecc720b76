package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

// longDelay is the shortest delay before a retry that is worth a line by itself.
const longDelay = 10 * time.Second

// logIncident writes a line if a committed event is one that an operator should hear of.
// It leaves out error messages, arguments and results, since those can hold a user's text.
func (h *Host) logIncident(commit stored.Commit, e event.Event) {
	warn := func(message string, attributes ...slog.Attr) {
		session := slog.Any("session", commit.State.Header.Session)
		h.cfg.Logger.LogAttrs(context.Background(), slog.LevelWarn, message, slices.Insert(attributes, 0, session)...)
	}
	switch e := e.(type) {
	case *event.TurnEnded:
		if e.Terminal == event.Failed {
			warn("a turn failed", slog.Any("turn", e.Turn), slog.String("kind", kindOfFailure(e)))
		}
	case *event.WaitBegan:
		if isFirstLongRetry(commit, e) {
			warn("a turn waits to try again", describeRetry(commit, e)...)
		}
	case *event.TurnSuspended:
		if e.Crash {
			warn("a turn is taken over from a host that died", slog.Any("turn", e.Turn))
		}
	case *event.ItemEnded, *event.ChildLost:
		if item := fold.CallLeftUnknown(e); item != nil {
			warn("a call's outcome is unknown", slog.Any("call", item.ID), slog.String("tool", item.Call.Tool))
		}
	case *event.ApprovalResolved:
		if e.Expired {
			warn("an approval expired", slog.Any("request", e.Approval))
		}
	case *event.PromptSettled:
		if e.Expired {
			warn("a question expired", slog.Any("request", e.Prompt))
		}
	case *event.SinkAdvanced:
		if e.Dropped != "" {
			warn("an event was dropped undelivered", slog.String("sink", e.Sink), slog.Any("seq", e.Through))
		}
	case *event.CallResolved:
		if e.Overrides {
			warn("a call that was resolved as not having happened did happen, and may have been repeated since",
				slog.Any("call", e.Call.Item), slog.String("tool", e.Call.Tool))
		}
	}
}

func kindOfFailure(ended *event.TurnEnded) string {
	if ended.Reason == "" && ended.Error != nil {
		return string(ended.Error.Kind)
	}
	return ended.Reason
}

// isFirstLongRetry reports whether a wait is the first after the quick attempts, or is a long one among those.
func isFirstLongRetry(commit stored.Commit, wait *event.WaitBegan) bool {
	if !wait.Failed {
		return false
	}
	failures := commit.State.Failures.Count
	if turn := commit.State.Turn; turn != nil && turn.Call(wait.Item) != nil {
		failures = turn.Call(wait.Item).Failures.Count
	}
	isLong := wait.Due.Time().Sub(commit.Time.Time()) >= longDelay
	return failures == fold.QuickRetries+1 || failures <= fold.QuickRetries && isLong
}

func describeRetry(commit stored.Commit, wait *event.WaitBegan) []slog.Attr {
	attributes := []slog.Attr{slog.Any("turn", wait.Turn), slog.Time("due", wait.Due.Time())}
	if wait.Item != (ID{}) {
		return append(attributes, slog.Any("call", wait.Item))
	}
	for _, e := range commit.Events {
		if retry, ok := e.(*event.RetryScheduled); ok && retry.HTTPStatus != 0 {
			return append(attributes, slog.Int("status", retry.HTTPStatus))
		}
	}
	return attributes
}

// warnOfFailure logs an error of the embedder's code. Its text may quote a user, so that is
// logged only at the debug level. An error that is a [slog.LogValuer] says what a warning may show.
func (h *Host) warnOfFailure(message string, err error, args ...any) {
	var shown any = fmt.Sprintf("%T, whose text is logged at the debug level", err)
	var valuer slog.LogValuer
	if errors.As(err, &valuer) {
		shown = valuer
	}
	logger := h.cfg.Logger.With(args...)
	logger.Warn(message, "error", shown)
	logger.Debug("the error's text", "error", err.Error())
}

// ownError is an error in the host's own words, which any log may hold.
type ownError struct{ error }

func (e ownError) LogValue() slog.Value { return slog.StringValue(e.Error()) }

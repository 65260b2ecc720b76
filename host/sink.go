package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
	"github.com/refold/refold/host/stored"
)

// Sink is told of what happens in a host's sessions: of each event at least once, after it is stored,
// and in its session's order. It is called for several sessions at once, and must return when ctx ends.
//
// After an error or a panic, or once it has taken a minute, the event is tried again, less and less often, and dropped after
// three days. That session's later events wait for it, and its turns do not.
//
// An error's text is stored with the session, so it must hold no secret. It may quote a user, so
// it is logged only at the debug level, unless the error is a [log/slog.LogValuer].
type Sink func(ctx context.Context, d Delivery) error

// Delivery is an event that a [Sink] is told of.
type Delivery struct {
	// ID is the same each time that this event is delivered, and no other event has it.
	ID    ID
	Topic Topic
	Time  time.Time // when it was logged

	Session ID
	Parent  ID // of a child session
	Turn    ID // zero for a custom event
	Labels  Labels
	// ThreadID is that of a session which an AG-UI client made.
	ThreadID string

	// Fact is the logged event, whose type the Topic gives. It is shared, so do not change it.
	Fact event.Event
	// Result is set for a turn that has ended.
	Result TurnResult
}

// Topic is the type of a [Delivery].
type Topic = fold.Topic

// The topics, and the type of each one's Fact.
const (
	TopicTurnEnded         = fold.TurnEnded         // *TurnEnded
	TopicApprovalRequested = fold.ApprovalRequested // *ApprovalRequested
	TopicQuestionAsked     = fold.QuestionAsked     // *PromptRequested
	TopicCallUnknown       = fold.CallUnknown       // *ItemEnded
	TopicCustom            = fold.CustomRecorded    // see [EventType.In]
)

// RetryAfter returns err as the error of a [Sink] that is not to be tried again with this session for d.
func RetryAfter(d time.Duration, err error) error { return retryAfterError{err, d} }

type retryAfterError struct {
	error
	after time.Duration
}

func (e retryAfterError) Unwrap() error { return e.error }

const (
	sinkTimeout = time.Minute
	// maxDeliveries is how many are made before they are recorded, and so how many a crash can repeat.
	maxDeliveries = 64
)

var (
	errNoSuchSink  = ownError{errors.New("this host has no sink of that name")}
	errSinkStopped = ownError{errors.New("the sink panicked, or ended its goroutine")}
)

// sinkJob gives one sink the events that a session owes it.
type sinkJob struct {
	*loop.Job
	host *Host
	view *View
	last event.Seq // that the sink is owed

	report fold.Delivered
	cause  error // of the report's failure
}

func (s *Session) newSinkJob(job *loop.Job, state *fold.State) *sinkJob {
	return &sinkJob{Job: job, host: s.host, view: job.View(), last: state.Feed(job.Work.Sink).Last}
}

func (j *sinkJob) run() {
	defer func() {
		if recover() != nil {
			j.host.cfg.Logger.Error("a sink panicked", "session", j.view.Session, "sink", j.Work.Sink, "stack", string(debug.Stack()))
		}
		if j.Context().Err() != nil {
			return
		}
		if isFirstOfARun := j.Work.Attempt == 0 || j.report.Through != 0; j.report.Failure != nil && isFirstOfARun {
			j.host.warnOfFailure("a sink failed, and will be tried again", j.cause, "session", j.view.Session, "sink", j.Work.Sink)
		}
		j.FinishDelivery(j.report)
	}()
	delivered := 0
	for e, err := range j.view.After(j.Context(), Cursor{Session: j.view.Session, Seq: j.Work.From - 1}) {
		if err != nil {
			j.report.Failure, j.cause = unreadable(err), ownError{err}
			return
		}
		topic, turn := j.view.TopicOf(e.Fact)
		if topic == "" {
			continue
		}
		// The failure stands unless the sink returns.
		j.report.Failure, j.cause = &fold.Undelivered{Seq: e.Cursor.Seq, Logged: e.Time, Reason: errSinkStopped.Error()}, errSinkStopped
		if err := j.deliver(e, topic, turn); err != nil {
			stated, _ := errors.AsType[retryAfterError](err)
			j.report.Failure.Reason, j.report.Failure.After, j.cause = err.Error(), stated.after, err
			return
		}
		j.report = fold.Delivered{Through: e.Cursor.Seq}
		if delivered++; delivered == maxDeliveries || e.Cursor.Seq >= j.last {
			return
		}
	}
	j.report.Through = j.last
}

func unreadable(err error) *fold.Undelivered {
	if truncated, ok := errors.AsType[*TruncatedError](err); ok {
		return &fold.Undelivered{Seq: truncated.Earliest.Seq, Evicted: true, Reason: "the host's memory limit left no room to keep it"}
	}
	return &fold.Undelivered{Reason: err.Error()}
}

func (j *sinkJob) deliver(e ViewEvent, topic Topic, turn ID) (err error) {
	sink, session := j.host.cfg.Sinks[j.Work.Sink], &j.view.Header
	if sink == nil {
		return errNoSuchSink
	}
	d := Delivery{
		// The time tells it from the event at the same position in a later session under the same id.
		ID:    event.Derive(session.Session, fmt.Sprintf("delivery %d at %d", e.Cursor.Seq, int64(e.Time))),
		Topic: topic, Time: e.Time.Time(), Fact: e.Fact,
		Session: session.Session, Parent: session.Parent, Turn: turn, Labels: session.Pins.Labels(), ThreadID: session.ThreadID(),
	}
	if topic == TopicCallUnknown {
		d.Fact = fold.CallLeftUnknown(e.Fact)
	}
	ctx, cancel := context.WithCancel(j.Context())
	defer cancel()
	if ended, ok := e.Fact.(*TurnEnded); ok {
		d.Result.TurnEnded = *ended
		// A turn whose answer has been evicted has still ended.
		if d.Result.Answer, err = stored.AnswerOf(ctx, j.view, turn, e.Cursor.Seq); is[*TruncatedError](err) {
			err = nil
		}
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	stop := j.host.cfg.Clock.AfterFunc(sinkTimeout, cancel)
	defer stop()
	return sink(ctx, d)
}

func checkSinks(sinks map[string]Sink) error {
	if len(sinks) > fold.MaxSinks {
		return &InvalidError{Field: "a host", Problem: fmt.Sprintf("can have at most %d sinks", fold.MaxSinks)}
	}
	for name, sink := range sinks {
		if sink == nil || name == "" || fold.Clean(name, fold.MaxNameBytes) != name {
			return &InvalidError{Field: "a sink", Problem: fmt.Sprintf("needs a function, and a name of 1 to %d bytes of UTF-8", fold.MaxNameBytes)}
		}
	}
	return nil
}

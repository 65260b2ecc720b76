package host

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/internal/loop"
)

// actionRun is one run of an [Action]: its timers, and what it has given besides a result.
type actionRun struct {
	clock   Clock
	began   time.Time
	size    int // of the call's item, which each report restates
	job     *loop.Job
	expired func(cause error) fold.Report
	cancel  context.CancelCauseFunc

	mu          sync.Mutex
	closed      bool
	images      []event.Image
	afterLogged []func()
	silence     time.Duration
	progress    string // not yet shown

	// Each of these is nil unless its timer is set.
	stopWhole, stopSilence, stopPause func() bool
}

// beginRun gives action its run, and returns the context for it. expired makes the report for a run that passes its limit.
func (s *Session) beginRun(job *loop.Job, action *Action, expired func(cause error) fold.Report) context.Context {
	ctx, cancel := context.WithCancelCause(job.Context())
	clock := s.host.cfg.Clock
	action.run = &actionRun{clock: clock, began: clock.Now(), size: len(action.Args), job: job, expired: expired, cancel: cancel}
	return ctx
}

// whileOpen calls change under the lock, unless the run is over. An Action that no host made has no run.
func (r *actionRun) whileOpen(change func(*actionRun)) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		change(r)
	}
}

func (r *actionRun) restartSilence() {
	r.expireAfter(&r.stopSilence, r.silence, "it gave no sign of life for %v")
}

// expireAfter sets one of the run's timers anew. problem has a verb for the limit.
func (r *actionRun) expireAfter(stop *func() bool, limit time.Duration, problem string) {
	stopTimer(stop)
	if limit <= 0 {
		return
	}
	*stop = r.clock.AfterFunc(limit, func() {
		r.whileOpen(func(r *actionRun) {
			// The report goes first, or the error that the cancel causes would hide the reason.
			cause := fmt.Errorf(problem, limit)
			r.job.Report(r.expired(cause), r.size)
			r.cancel(fmt.Errorf("%w: %w", context.DeadlineExceeded, cause))
			r.job.Cancel() // The session cannot do that if it has failed to store the report.
		})
	})
}

// showProgress reports the latest progress, unless that must wait for the pause after the last.
func (r *actionRun) showProgress() {
	if r.stopPause != nil || r.progress == "" {
		return
	}
	r.job.Report(fold.Progressed{Text: r.progress}, r.size)
	r.progress = ""
	const minPause, pausesPerAge = 500 * time.Millisecond, 10
	r.stopPause = r.clock.AfterFunc(max(minPause, r.clock.Now().Sub(r.began)/pausesPerAge), func() {
		r.whileOpen(func(r *actionRun) {
			r.stopPause = nil
			r.showProgress()
		})
	})
}

// close ends the run, and returns the images that were attached to it.
func (r *actionRun) close() []event.Image {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	stopTimer(&r.stopWhole)
	stopTimer(&r.stopSilence)
	stopTimer(&r.stopPause)
	return r.images
}

// logged is called once the log holds how the run ended. It must not be called on the loop.
func (r *actionRun) logged() {
	for _, f := range r.afterLogged {
		f()
	}
}

func stopTimer(stop *func() bool) {
	if *stop != nil {
		(*stop)()
		*stop = nil
	}
}

package loop

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Job is one piece of a session's work, which its owner carries out beside the loop.
type Job struct {
	Work fold.Work
	// Alone says that the session had no other job, but for deliveries, when this one started.
	Alone bool

	loop   *Loop
	call   *ModelCall // if the work is a model call or a summary
	ctx    context.Context
	cancel context.CancelFunc

	hasEffect bool // it runs a call that is not read-only
	continues bool // it runs a call of a continuing turn

	result    atomic.Pointer[fold.Report] // its last report
	hasResult chan struct{}               // closed once there is one, or the job has returned without
	returned  atomic.Bool
	lingers   atomic.Bool // the session has moved past the work, and holds its next calls back for it
	finished  bool        // its last report was in time; belongs to the loop

	heldBack *fold.Delivered // its last report, until that is recorded; belongs to the loop
}

// Context ends when the session has moved past the work.
func (j *Job) Context() context.Context { return j.ctx }

// SetContext replaces the job's context with one that derives from it. Only [Owner.Prepare] may call it.
func (j *Job) SetContext(ctx context.Context) { j.ctx = ctx }

// Cancel ends the job's context.
func (j *Job) Cancel() { j.cancel() }

// Report has the loop record news of the job. size is about what that adds to a commit.
func (j *Job) Report(report fold.Report, size int) {
	j.loop.post(task{size: size, decide: func(b *batch) {
		// A call that is given up on while it still runs must hold back the next one from this very commit.
		_, givesUp := report.(fold.Acted)
		b.env.Lingering = b.env.Lingering || givesUp && j.hasEffect && j.loop.state.Needs(j.Work)
		j.record(b, report)
	}})
}

// Finish makes the job's last report, and returns whether that has been stored. It has not if it came too late, or the session has closed.
func (j *Job) Finish(report fold.Report, size int) (stored bool) {
	j.result.Store(&report)
	j.closeHasResult()
	done := make(chan bool, 1)
	j.loop.post(task{
		size: size,
		decide: func(b *batch) {
			j.finished = j.loop.state.Needs(j.Work)
			j.record(b, report)
		},
		done: func(err error) { done <- err == nil && j.finished },
	})
	return <-done
}

func (j *Job) closeHasResult() {
	select {
	case <-j.hasResult:
	default:
		close(j.hasResult)
	}
}

// Result returns what the job gave to [Job.Finish], or nil.
func (j *Job) Result() fold.Report {
	if result := j.result.Load(); result != nil {
		return *result
	}
	return nil
}

// AwaitResult waits until the job has a result or has returned, or until ctx ends.
func (j *Job) AwaitResult(ctx context.Context) {
	select {
	case <-j.hasResult:
	case <-ctx.Done():
	}
}

func (j *Job) record(b *batch, report fold.Report) {
	l := j.loop
	l.recordReading(b)
	l.add(b, fold.Record(l.state, j.Work, report, b.env))
}

// dispatch makes the session's jobs match the work that its stored state calls for.
func (l *Loop) dispatch(env fold.Env) {
	var buffer [fold.MaxParallelCalls]fold.Work
	works := l.state.AppendDeliveries(l.state.AppendWork(buffer[:0]), env)
	l.jobs = slices.DeleteFunc(l.jobs, func(j *Job) bool {
		stale := !slices.Contains(works, j.Work) || l.drain.active && (!j.Work.HoldsUpDrain() || j.isQueued())
		if stale {
			l.dismiss(j)
		}
		return stale
	})
	for _, work := range works {
		i := slices.IndexFunc(l.jobs, func(j *Job) bool { return j.Work == work })
		switch {
		case i >= 0 && work.Kind == fold.CallModel:
			l.jobs[i].call.offer(l.state.Turn.Unread)
		case i < 0 && (!l.drain.active || work.StartsInDrain()):
			l.startJob(work)
		}
	}
	if l.drain.active && len(l.jobs) == 0 {
		l.handOver()
	}
}

// dismiss cancels a job. If that may still have an effect, the session permits no call until it has returned, for a bounded time.
func (l *Loop) dismiss(j *Job) {
	j.cancel()
	if !j.hasEffect || j.finished {
		return
	}
	l.lingering++
	j.lingers.Store(true)
	l.group.clock.AfterFunc(fold.MaxLinger, j.stopLingering)
	if j.returned.Load() {
		j.stopLingering()
	}
}

func (j *Job) stopLingering() {
	if j.lingers.CompareAndSwap(true, false) {
		j.loop.later(func() { j.loop.lingering-- })
		j.loop.Advance()
	}
}

func (l *Loop) startJob(work fold.Work) {
	usesRunner := func(j *Job) bool { return j.Work.Kind != fold.Deliver }
	j := &Job{Work: work, Alone: !slices.ContainsFunc(l.jobs, usesRunner), loop: l, hasResult: make(chan struct{})}
	if work.Kind == fold.RunAction {
		call, _ := l.state.CallOf(work)
		j.hasEffect, j.continues = call.Effect != event.ReadOnly, l.state.Turn.Continues
	}
	j.ctx, j.cancel = context.WithCancel(l.ctx)
	l.jobs = append(l.jobs, j)
	go j.whileLeased(l.owner.Prepare(j, l.state))
}

// whileLeased calls run, unless another host may have taken the session over. The session then closes, so there is nothing to report.
func (j *Job) whileLeased(run func()) {
	reserveStack()
	defer func() {
		j.closeHasResult()
		j.returned.Store(true)
		j.stopLingering()
	}()
	if expiring := j.loop.abilities.Expiring; expiring != nil && expiring.CheckLease(j.ctx) != nil {
		return
	}
	run()
}

package loop

import (
	"context"
	"slices"

	"github.com/refold/refold/fold"
)

// Job is one piece of a session's work, which its owner carries out beside the loop.
type Job struct {
	Work fold.Work
	// Alone says that the session had no other job when this one started.
	Alone bool

	loop   *Loop
	call   *ModelCall // if the work is a model call or a summary
	ctx    context.Context
	cancel context.CancelFunc
}

// Context ends when the session has moved past the work.
func (j *Job) Context() context.Context { return j.ctx }

// Report has the loop record news of the job. size is about what that adds to a commit.
func (j *Job) Report(report fold.Report, size int) {
	j.loop.post(task{size: size, decide: func(b *batch) { j.record(b, report) }})
}

func (j *Job) record(b *batch, report fold.Report) {
	l := j.loop
	l.recordReading(b)
	l.add(b, fold.Record(l.state, j.Work, report, b.env))
}

// dispatch makes the session's jobs match the work that its stored state calls for.
func (l *Loop) dispatch() {
	var buffer [fold.MaxParallelCalls]fold.Work
	works := l.state.AppendWork(buffer[:0])
	l.jobs = slices.DeleteFunc(l.jobs, func(j *Job) bool {
		stale := !slices.Contains(works, j.Work) || l.drain.active && !j.Work.HoldsUpDrain()
		if stale {
			j.cancel()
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

func (l *Loop) startJob(work fold.Work) {
	j := &Job{Work: work, Alone: len(l.jobs) == 0, loop: l}
	j.ctx, j.cancel = context.WithCancel(l.ctx)
	l.jobs = append(l.jobs, j)
	go j.whileLeased(l.owner.Prepare(j, l.state))
}

// whileLeased calls run, unless another host may have taken the session over. The session then closes, so there is nothing to report.
func (j *Job) whileLeased(run func()) {
	reserveStack()
	if expiring := j.loop.abilities.Expiring; expiring != nil && expiring.CheckLease(j.ctx) != nil {
		return
	}
	run()
}

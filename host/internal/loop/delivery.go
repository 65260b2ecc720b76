package loop

import (
	"time"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host/stored"
)

// maxHoldBack is how long the record of a delivery waits for another commit to ride on.
const maxHoldBack = 250 * time.Millisecond

// View returns the session as of the commit that started the job. Only [Owner.Prepare] may call it.
func (j *Job) View() *stored.View { return j.loop.view() }

// FinishDelivery makes the last report of a [fold.Deliver]. If the sink is up to date, that gets no commit of its own for a while.
func (j *Job) FinishDelivery(report fold.Delivered) {
	l := j.loop
	l.post(task{streams: true, decide: func(b *batch) {
		j.heldBack = &report
		switch {
		case l.drain.active || !report.CanWait(l.state, j.Work):
			l.recordDeliveries(b)
		case !l.holdBack.running():
			l.holdBack.start(l, maxHoldBack, func() { l.post(task{streams: true, decide: l.recordDeliveries}) })
		}
	}})
}

// recordDeliveries adds to a batch the reports that have been held back.
func (l *Loop) recordDeliveries(b *batch) {
	l.holdBack.stop()
	for _, j := range l.jobs {
		if report := j.heldBack; report != nil {
			j.heldBack = nil
			l.add(b, fold.Record(l.state, j.Work, *report, b.env))
		}
	}
}

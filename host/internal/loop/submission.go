package loop

import (
	"context"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Submit decides a command, and returns once it and its effects are stored. began is when the host was given it.
func (l *Loop) Submit(ctx context.Context, in fold.Intake, began time.Time) (fold.Ack, error) {
	if err := ctx.Err(); err != nil {
		return fold.Ack{}, err
	}
	return l.StartSubmitting(in, began).Await(ctx)
}

// Pending is a command that has been given to a loop.
type Pending chan answer

type answer struct {
	ack fold.Ack
	err error
}

// StartSubmitting is Submit without the wait.
func (l *Loop) StartSubmitting(in fold.Intake, began time.Time) Pending {
	pending := make(Pending, 1)
	l.Enqueue(in, began, func(ack fold.Ack, err error) { pending <- answer{ack, err} })
	return pending
}

// Await returns the command's answer.
func (p Pending) Await(ctx context.Context) (fold.Ack, error) {
	select {
	case a := <-p:
		return a.ack, a.err
	case <-ctx.Done():
		return fold.Ack{}, ctx.Err()
	}
}

// Enqueue has a command decided after those before it. answer is called once, before any follower sees the command's effects.
func (l *Loop) Enqueue(in fold.Intake, began time.Time, answer func(fold.Ack, error)) {
	sub := &submission{loop: l, intake: in, began: began, answer: answer}
	if err := l.reserveInbox(in.Size()); err != nil {
		sub.finish(fold.Ack{}, err)
		return
	}
	l.post(task{size: in.Size(), decide: sub.decide, done: sub.done})
}

// submission is a command on its way through the loop.
type submission struct {
	loop   *Loop
	intake fold.Intake
	began  time.Time
	answer func(fold.Ack, error)

	ack     fold.Ack
	refusal error
}

func (sub *submission) decide(b *batch) {
	l := sub.loop
	l.recordReading(b)
	var events []event.Event
	sub.ack, events, sub.refusal = fold.Decide(l.state, sub.intake, b.env)
	l.add(b, events)
}

func (sub *submission) done(err error) {
	sub.loop.releaseInbox(sub.intake.Size())
	if err != nil {
		sub.finish(fold.Ack{}, err)
	} else {
		sub.finish(sub.ack, sub.refusal)
	}
}

func (sub *submission) finish(ack fold.Ack, err error) {
	defer sub.answer(ack, err) // even if an observer panics
	sub.loop.owner.Answered(sub.intake.Command().Method(), ack.Replayed, err, sub.began)
}

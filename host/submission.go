package host

import (
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// submission is a command on its way through a session's loop.
type submission struct {
	session *Session
	method  event.Method
	began   time.Time
	answer  func(Ack, error)

	intake  fold.Intake
	ack     Ack
	refusal error
}

// admit does the checks that need no state, and takes a place in the inbox.
func (sub *submission) admit(id ID, command Command) (err error) {
	if _, renames := command.(Rename); renames && !sub.session.host.Durable() {
		return &EphemeralError{"rename"}
	}
	sub.intake, err = fold.NewIntake(id, command)
	if err != nil {
		return err
	}
	return sub.session.reserveInbox(sub.intake.Size())
}

func (sub *submission) decide(b *batch) {
	s := sub.session
	s.recordReading(b)
	var events []event.Event
	sub.ack, events, sub.refusal = fold.Decide(s.state, sub.intake, b.env)
	s.add(b, events)
}

func (sub *submission) done(err error) {
	sub.session.releaseInbox(sub.intake.Size())
	if err != nil {
		sub.finish(Ack{}, err)
	} else {
		sub.finish(sub.ack, sub.refusal)
	}
}

func (sub *submission) finish(ack Ack, err error) {
	sub.session.host.observeAnswer(sub.method, ack.Replayed, err, sub.began)
	sub.answer(ack, err)
}

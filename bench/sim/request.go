package sim

import (
	"context"
	"errors"
	"slices"
	"testing/synctest"

	"github.com/refold/refold/host"
)

// request is a client's call to a host. It may stay under way for many steps, as when it backs off or follows a session.
type request struct {
	name    string
	process *process
	session *session
	intent  intent
	command *command // that it submits

	call  func(context.Context) error
	judge func(error) // if set, it is given the call's result on the schedule's goroutine

	cancel    context.CancelFunc
	abandoned bool // its context has ended
	err       error
}

// intent is what a request may do to its session.
type intent uint8

const (
	opens intent = iota
	submits
	closes
	erases
	follows
	maintains // it reads, prunes or deletes
)

func (r *request) String() string { return r.name + " in " + r.process.String() }

type requestKey struct{}

// requestOf returns the request on whose behalf a store is called. It is nil if a host acts of its own accord.
func requestOf(ctx context.Context) *request {
	r, _ := ctx.Value(requestKey{}).(*request)
	return r
}

// begin starts a request, which goes as far as its first call to a store.
func (w *world) begin(ctx context.Context, r *request) {
	ctx, r.cancel = context.WithCancel(context.WithValue(ctx, requestKey{}, r))
	w.requests = append(w.requests, r)
	rec := w.recorder
	go func() {
		r.err = r.call(ctx)
		rec.record(func() { rec.returned = append(rec.returned, r) })
	}()
	synctest.Wait()
}

func (w *world) isUnderWay(r *request) bool { return slices.Contains(w.requests, r) }

// isSought reports whether any request for the session is under way.
func (w *world) isSought(s *session) bool {
	return slices.ContainsFunc(w.requests, func(r *request) bool { return r.session == s })
}

// await makes a request, and lets the hosts run until it returns. It may wait for a drain or back off, and for nothing else.
func (w *world) await(ctx context.Context, r *request) error {
	w.begin(ctx, r)
	return w.awaitReturn(r)
}

func (w *world) awaitReturn(r *request) error {
	w.runHosts()
	if w.isUnderWay(r) {
		w.expireDrains()
	}
	for round := 0; w.isUnderWay(r); round++ {
		if round == maxIdleRounds {
			w.violated("%s: %s does not return", r.session, r)
		}
		w.elapse(moment)
	}
	return r.err
}

func (w *world) checkReturn(r *request) {
	r.cancel()
	w.requests = slices.DeleteFunc(w.requests, func(other *request) bool { return other == r })
	if w.checksOff {
		return
	}
	w.note("%s: %s: %s", r.session, r, outcome(r.err))
	if r.judge != nil {
		r.judge(r.err)
	}
}

func (r *request) abandon() {
	r.abandoned = true
	r.cancel()
	synctest.Wait()
}

func (w *world) abandonRequestsTo(p *process) {
	for _, r := range w.requests {
		if r.process == p {
			r.abandon()
		}
	}
}

// abandonSomeRequest stands for a client that has run out of patience.
func (w *world) abandonSomeRequest() {
	if len(w.requests) > 0 {
		r := pick(w, w.requests...)
		w.note("%s: %s is abandoned", r.session, r)
		w.stats[AbandonedRequests]++
		r.abandon()
	}
}

// wasCutShort reports whether err tells of a fault, of the host's end or of the client's, and so of nothing in the session.
func (r *request) wasCutShort(err error) bool {
	return errors.Is(err, errInjected) || errors.Is(err, host.ErrClosed) && r.process.closing != nil ||
		errors.Is(err, context.Canceled) && r.abandoned
}

// mayBeRefused reports whether err is the right answer of a session that is gone, or is another tenant's.
func (r *request) mayBeRefused(err error) bool {
	return is[*host.NotFoundError](err) && !r.session.exists() || isPinConflict(err) && !r.process.agreesWithPins(r.session.model)
}

// requireExcuse ends the schedule if a request has failed for no good reason.
func (w *world) requireExcuse(r *request, err error) {
	if err != nil && !r.wasCutShort(err) && !r.mayBeRefused(err) {
		w.violated("%s: %s failed: %v", r.session, r, err)
	}
}

package host_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// hostLog is what a host has logged.
type hostLog struct {
	mu sync.Mutex
	strings.Builder
}

func (l *hostLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.Builder.Write(line)
}

func (l *hostLog) use(s *setup) { s.Logger = slog.New(slog.NewTextHandler(l, nil)) }

// wantLines checks the lines since the last call: each has its words and the session's id, and none has a user's text.
func (l *hostLog) wantLines(w *world, s *host.Session, want ...string) {
	w.Helper()
	w.settle()
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := strings.FieldsFunc(l.String(), func(r rune) bool { return r == '\n' })
	if len(lines) != len(want) || strings.Contains(l.String(), "private") {
		w.Fatalf("want the lines %q and no private text, got\n%s", want, l)
	}
	for i, line := range lines {
		if !strings.Contains(line, want[i]) || !strings.Contains(line, "session="+s.ID().String()) {
			w.Fatalf("want %q and the session in %s", want[i], line)
		}
	}
	l.Reset()
}

func failingWith(err error) option {
	return func(s *setup) {
		s.NewRunner = host.StepFunc(func(context.Context, *host.Step) (host.Reply, error) { return host.Reply{}, err }).New
	}
}

func TestAnOutageIsLoggedOnceAndThenItsFailure(t *testing.T) {
	log := new(hostLog)
	outage := errors.Join(&host.TurnError{Kind: "modelError", Message: "private"}, fold.Postponed{Reason: "private", HTTPStatus: 503})
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("private"))
		w.pass(time.Second)
		log.wantLines(w, s)
		w.pass(10 * time.Minute)
		log.wantLines(w, s, "status=503")
		w.pass(10 * time.Minute)
		log.wantLines(w, s, "kind=modelError")
	}, log.use, failingWith(outage))
}

func TestATakeoverAndItsUnknownOutcomeAreLogged(t *testing.T) {
	log := new(hostLog)
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("private"))
		w.reply("private", "refund")
		w = w.killed(log.use)
		log.wantLines(w, s, "taken over", "outcome is unknown")

		call := w.read(s.ID()).UnknownCalls[0].Item
		w.submitByID(s.ID(), host.ResolveCall{Call: call})
		log.wantLines(w, s)
		w.submitByID(s.ID(), host.CompleteCall{Call: call, Result: "private"})
		log.wantLines(w, s, "may have been repeated")
	}, policy(host.AllowAll, host.AllowAll))
}

func TestAnExpiryIsLogged(t *testing.T) {
	log := new(hostLog)
	inWorld(t, func(w *world) {
		s := w.start()
		w.submit(s, say("private"))
		w.reply("", "refund")
		w.pass(2 * time.Minute)
		log.wantLines(w, s, "an approval expired")
	}, log.use, func(s *setup) { s.ApprovalTimeout = time.Minute })
}

func TestAStoppedChildIsNoUnknownOutcome(t *testing.T) {
	log := new(hostLog)
	inWorld(t, func(w *world) {
		s := w.start()
		w.delegate(s)
		w.submit(s, host.Cancel{})
		log.wantLines(w, s)
	}, log.use, policy(host.AllowAll, host.AllowAll))
}

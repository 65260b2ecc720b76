package archive_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
)

// family is a runner whose root session delegates once. Its child waits for the test, unless it is free.
type family struct {
	free       bool
	childSteps atomic.Int32
	childAsked chan struct{}
}

func (f *family) New(_ context.Context, session host.Binding) (host.Runner, error) {
	return host.StepFunc(func(ctx context.Context, step *host.Step) (host.Reply, error) {
		switch {
		case len(session.Roles) == 0 && step.Number == 1:
			return host.Reply{Calls: []event.Call{{Tool: "helper", Child: "helper", Gate: event.Exempt, Args: `{"prompt":"help"}`}}}, nil
		case len(session.Roles) > 0 && f.childSteps.Add(1) == 1 && !f.free:
			close(f.childAsked)
			<-ctx.Done()
		}
		return host.Reply{Answer: "done"}, nil
	}), nil
}

// exportedMidTurn returns the export of a parent whose child is at work.
func exportedMidTurn(t *testing.T) (file string, turn host.ID) {
	source := &family{childAsked: make(chan struct{})}
	h := hostWith(t, source.New)
	session := must(h.Create(t.Context(), host.StartOptions{}))
	turn = must(h.Submit(t.Context(), session, host.NewID(), first)).Subject
	<-source.childAsked
	return export(t, h, session), turn
}

func TestAnImportEndsAnUnfinishedTurnAndItsChilds(t *testing.T) {
	file, turn := exportedMidTurn(t)
	target := &family{free: true}
	h := hostWith(t, target.New)
	session := must(archive.Import(t.Context(), h, strings.NewReader(file)))
	if result := must(h.Await(t.Context(), session, turn)); result.Terminal != host.Failed {
		t.Errorf("the turn ended %+v", result)
	}
	if unfinished := must(h.Find(t.Context(), host.Query{Unfinished: true})).Sessions; len(unfinished) > 0 || countSessions(t.Context(), h) != 2 {
		t.Errorf("of %d sessions, %d are unfinished", countSessions(t.Context(), h), len(unfinished))
	}
}

func TestATurnThatIsToldToContinueKeepsItsChild(t *testing.T) {
	file, turn := exportedMidTurn(t)
	target := &family{free: true}
	h := hostWith(t, target.New)
	session := must(archive.Import(t.Context(), h, strings.NewReader(file), host.ContinueTurns))
	result := must(h.Await(t.Context(), session, turn))
	if result.Answer != "done" || target.childSteps.Load() != 1 || countSessions(t.Context(), h) != 2 {
		t.Errorf("the turn ended %+v, after %d steps of a child", result, target.childSteps.Load())
	}
}

func TestAFamilyIsImportedWholeOrNotAtAll(t *testing.T) {
	file, _ := exportedMidTurn(t)
	h := emptyHost(t)
	cutShort := file[:strings.LastIndex(file, `{"end"`)]
	if _, err := archive.Import(t.Context(), h, strings.NewReader(cutShort)); !errors.Is(err, archive.ErrCutShort) || countSessions(t.Context(), h) > 0 {
		t.Fatalf("got %v, and %d sessions", err, countSessions(t.Context(), h))
	}

	// An import that is killed leaves the children, as importing one by itself does.
	child := file[strings.Index(file, "\n")+1 : strings.Index(file, `{"end"`)]
	_, trailers, _ := strings.Cut(file, `{"end"`)
	child += `{"end"` + strings.SplitAfter(trailers, "\n")[0]
	must(archive.Import(t.Context(), h, strings.NewReader(strings.Replace(child, `,"child":true`, "", 1))))
	must(archive.Import(t.Context(), h, strings.NewReader(file)))

	_, err := archive.Import(t.Context(), h, strings.NewReader(file))
	if _, exists := errors.AsType[*eventlog.ExistsError](err); !exists || countSessions(t.Context(), h) != 2 {
		t.Errorf("a second import gave %v, and left %d sessions", err, countSessions(t.Context(), h))
	}
}

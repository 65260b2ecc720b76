//go:build unix

package pgsoak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/refold/refold/bench/internal/shop"
	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

// maxFindings keeps the report of a badly broken run readable.
const maxFindings = 20

// auditor compares the logs with what the clients were told and what the tools did.
type auditor struct {
	stats     *Stats
	host      *host.Host
	ran       map[string]bool // the keys of the calls that had their effect
	permitted map[string]bool
	approved  map[string]bool
	findings  []error
}

func (s *soak) audit(ctx context.Context, clients []*client) error {
	if s.OnDisk {
		store, err := disk.New(s.dataDir(), disk.Options{})
		if err != nil {
			return err
		}
		return s.auditStore(ctx, store, clients)
	}
	store, err := postgres.Connect(ctx, s.database.primary.URL(), postgres.Options{})
	if err != nil {
		return err
	}
	return errors.Join(s.auditStore(ctx, store, clients), store.Close())
}

func (s *soak) auditStore(ctx context.Context, store eventlog.Store, clients []*client) (err error) {
	a := &auditor{stats: s.stats, ran: map[string]bool{}, permitted: map[string]bool{}, approved: map[string]bool{}}
	a.host, err = host.New(host.Config{Store: store})
	if err != nil {
		return err
	}
	runs, err := s.till.Audit()
	if err != nil {
		return err
	}
	s.stats.add(Effects, len(runs))
	for _, run := range runs {
		a.ran[run.Key] = true
	}
	for _, c := range clients {
		for _, h := range c.sessions {
			a.checkFamily(ctx, h)
		}
	}
	for _, run := range runs {
		if !a.permitted[run.Key] || run.Tool == shop.Refund && !a.approved[run.Key] {
			a.reportf("no log has the permission or the approval for %+v", run)
		}
	}
	for _, r := range s.replicas {
		log, err := os.ReadFile(r.logPath)
		if err != nil || bytes.Contains(log, []byte(pgtest.Password)) {
			a.reportf("the log of %s is unreadable or has the password (%v)", r.name, err)
		}
	}
	return errors.Join(a.findings[:min(len(a.findings), maxFindings)]...)
}

func (a *auditor) reportf(format string, args ...any) {
	a.findings = append(a.findings, fmt.Errorf(format, args...))
}

// checkFamily checks a session and its descendants.
func (a *auditor) checkFamily(ctx context.Context, h *history) {
	children, err := a.checkSession(ctx, h)
	if err != nil {
		a.reportf("session %s cannot be read: %w", h.session, err)
	}
	for _, child := range children {
		a.stats.add(Children, 1)
		a.checkFamily(ctx, &history{session: child})
	}
}

func (a *auditor) checkSession(ctx context.Context, h *history) (children []host.ID, _ error) {
	if _, err := a.host.Verify(ctx, h.session); err != nil {
		return nil, err
	}
	view, err := a.host.Read(ctx, h.session)
	if err != nil {
		return nil, err
	}
	received, ended := map[host.ID]int{}, map[host.ID]int{}
	for record, err := range view.Records(ctx, 1) {
		if err != nil {
			return nil, err
		}
		a.checkEvent(record.Event)
		switch e := record.Event.(type) {
		case *event.CommandReceived:
			received[e.Command]++
		case *event.TurnEnded:
			ended[e.Turn]++
		case *event.ChildStarted:
			children = append(children, e.Child)
		}
	}
	for _, command := range h.acked {
		if received[command] != 1 {
			a.reportf("command %s was acknowledged, and is %d times in session %s", command, received[command], h.session)
		}
	}
	for _, turn := range h.turns {
		if ended[turn] != 1 {
			a.reportf("turn %s of session %s ended %d times", turn, h.session, ended[turn])
		}
	}
	return children, nil
}

func (a *auditor) checkEvent(e event.Event) {
	switch e := e.(type) {
	case *event.ActionPermitted:
		a.permitted[e.Item.String()] = true
	case *event.ApprovalRequested:
		a.countIf(Warnings, e.Warning != nil)
	case *event.ApprovalResolved:
		a.approved[e.Item.String()] = a.approved[e.Item.String()] || e.Decision == event.Approved
		a.countIf(Expiries, e.Expired)
	case *event.WaitBegan:
		a.stats.add(Waits, 1)
	case *event.CallResolved:
		a.countIf(LateResults, e.Resolver == event.ByResult)
		a.countIf(Resolutions, e.Resolver != event.ByResult)
	case *event.ItemEnded:
		a.checkCall((*event.Item)(e))
	case *event.TurnEnded:
		a.checkEnding(e)
	}
}

func (a *auditor) countIf(counter Counter, happened bool) {
	if happened {
		a.stats.add(counter, 1)
	}
}

func (a *auditor) checkCall(item *event.Item) {
	if item.Call == nil || item.Call.Tool == shop.Nap || item.Call.Tool == shop.Delegate {
		return
	}
	a.countIf(UnknownOutcomes, item.OutcomeUnknown)
	switch ran := a.ran[item.ID.String()]; {
	case item.Status == event.Completed && !ran:
		a.reportf("call %s of %s completed, and never ran", item.ID, item.Call.Tool)
	case item.Status != event.Completed && ran && !item.OutcomeUnknown && item.Call.Tool != shop.Look:
		a.reportf("call %s of %s had its effect, and the model was told: %s", item.ID, item.Call.Tool, item.Text)
	}
}

// checkEnding requires that a turn has completed, unless a reason of its own ended it.
func (a *auditor) checkEnding(ending *event.TurnEnded) {
	a.stats.add(Turns, 1)
	switch {
	case ending.Terminal == event.Completed, ending.Error != nil && strings.Contains(ending.Error.Message, shop.ChildFailure):
	case ending.Reason == "crash":
		a.stats.add(CrashedTurns, 1)
	default:
		a.reportf("turn %s ended %s (%s, %+v)", ending.Turn, ending.Terminal, ending.Reason, ending.Error)
	}
}

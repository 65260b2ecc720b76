//go:build unix

package pgsoak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/postgres"
	"github.com/refold/refold/eventlog/postgres/pgtest"
	"github.com/refold/refold/host"
)

// maxFindings keeps the report of a badly broken run readable.
const maxFindings = 20

// toolUse is one tool in one turn.
type toolUse struct{ turn, tool string }

// auditor compares the logs with what the clients were told and what the tools did.
type auditor struct {
	stats    *Stats
	host     *host.Host
	runs     map[toolUse][]string // the idempotency key of each run
	findings []error
}

func (s *soak) audit(ctx context.Context, clients []*client) error {
	store, err := postgres.Connect(ctx, s.database.primary.URL(), postgres.Options{})
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	a := &auditor{stats: s.stats}
	a.host, err = host.New(host.Config{Store: store})
	if err != nil {
		return err
	}
	a.runs, err = readEffects(s.effectsPath)
	if err != nil {
		return err
	}
	a.checkRuns()
	for _, c := range clients {
		for _, h := range c.sessions {
			if err := a.checkSession(ctx, h); err != nil {
				a.reportf("session %s cannot be read: %w", h.session, err)
			}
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

func readEffects(path string) (map[toolUse][]string, error) {
	text, err := os.ReadFile(path)
	runs := map[toolUse][]string{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		use := toolUse{turn: fields[0], tool: fields[1]}
		runs[use] = append(runs[use], fields[2])
	}
	return runs, err
}

func (a *auditor) checkRuns() {
	for use, keys := range a.runs {
		if use.tool == chargeTool || use.tool == refundTool {
			a.stats.add(UndeclaredRuns, len(keys))
			if len(keys) > 1 {
				a.reportf("%s ran %d times in turn %s", use.tool, len(keys), use.turn)
			}
			continue
		}
		a.stats.add(RepeatedRuns, len(keys)-1)
		if len(slices.Compact(slices.Clone(keys))) > 1 {
			a.reportf("%s ran under the keys %v in turn %s", use.tool, keys, use.turn)
		}
	}
}

func (a *auditor) checkSession(ctx context.Context, h *history) error {
	if _, err := a.host.Verify(ctx, h.session); err != nil {
		return err
	}
	view, err := a.host.Read(ctx, h.session)
	if err != nil {
		return err
	}
	received, ended, permitted := map[host.ID]int{}, map[host.ID]int{}, map[string]bool{}
	for record, err := range view.Records(ctx, 1) {
		if err != nil {
			return err
		}
		switch e := record.Event.(type) {
		case *event.CommandReceived:
			received[e.Command]++
		case *event.ActionPermitted:
			permitted[e.Item.String()] = true
		case *event.ItemEnded:
			a.checkCall((*event.Item)(e))
		case *event.TurnEnded:
			ended[e.Turn]++
			a.checkEnding(e)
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
		for _, call := range slices.Concat(script...) {
			for _, key := range a.runs[toolUse{turn.String(), call.Tool}] {
				if !permitted[key] {
					a.reportf("%s ran in turn %s, and session %s has no record of that", call.Tool, turn, h.session)
				}
			}
		}
	}
	return nil
}

func (a *auditor) checkCall(item *event.Item) {
	if item.Call == nil {
		return
	}
	if item.OutcomeUnknown {
		a.stats.add(UnknownOutcomes, 1)
	}
	if item.Status == event.Completed && !slices.Contains(a.runs[toolUse{item.Turn.String(), item.Call.Tool}], item.ID.String()) {
		a.reportf("%s completed in turn %s, and never ran", item.Call.Tool, item.Turn)
	}
}

func (a *auditor) checkEnding(ending *event.TurnEnded) {
	a.stats.add(Turns, 1)
	switch {
	case ending.Terminal == event.Failed && ending.Reason == "crash":
		a.stats.add(CrashedTurns, 1)
	case ending.Terminal != event.Completed:
		a.reportf("turn %s ended %s (%s, %+v)", ending.Turn, ending.Terminal, ending.Reason, ending.Error)
	}
}

package host

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/stored"
)

// UsageQuery says which tokens [Host.Usage] adds up, and how it groups them. They are always grouped by model.
type UsageQuery struct {
	Labels Labels    // a session must have all of them
	Since  time.Time // if set, earlier model calls are left out
	// MaxSessions, if set, is the most logs that are read. If more sessions have been updated, the report covers a shorter time.
	MaxSessions int

	By    string        // if set, a group for each value of the label with this key
	Every time.Duration // if set, a group for each period of this length
}

// UsageGroup names the model calls of one [UsageRow].
type UsageGroup struct {
	Value string    // of the label [UsageQuery.By], or "" for the sessions that lack it
	Model string    // "" for pruned turns, of which only the total is kept
	From  time.Time // the start of the period, if [UsageQuery.Every] is set
}

// UsageRow is the tokens of a group of model calls.
type UsageRow struct {
	UsageGroup
	Usage Usage
}

// UsageReport is what [Host.Usage] found.
type UsageReport struct {
	Rows       []UsageRow   // by value, then by model, then by time
	Unreadable []Unreadable // whose tokens are left out
	// Turns counts the turns that have ended, but for pruned ones.
	Turns map[TurnGroup]int
	// Since is the query's, or the later time to which its MaxSessions has moved that.
	Since time.Time
}

// TurnGroup names the turns that ended in one way.
type TurnGroup struct {
	Terminal event.Status
	From     time.Time // the start of the period, if [UsageQuery.Every] is set
}

// periodOf returns the From of what happened at a time.
func (q *UsageQuery) periodOf(at event.Time) time.Time {
	if q.Every <= 0 {
		return time.Time{}
	}
	return at.Time().Truncate(q.Every)
}

// Usage adds up the tokens of the store's sessions. Each model call counts once, in the session that made it: not again in
// its parent, nor in a fork. It reads the part of each log that is newer than Since, takes no lease and changes nothing.
func (h *Host) Usage(ctx context.Context, query UsageQuery) (UsageReport, error) {
	if err := query.Labels.Validate(); err != nil {
		return UsageReport{}, err
	}
	tally := &usageTally{host: h, query: query, totals: newUsageTotals()}
	if !query.Since.IsZero() {
		tally.since = event.At(query.Since)
	}
	var sessions []ID
	for row, err := range h.findRows(ctx, eventlog.Query{Labels: stored.LabelDigests(query.Labels), Exhaustive: tally.since == 0}) {
		if err != nil {
			return UsageReport{}, err
		}
		if row.Updated < tally.since {
			break
		}
		if query.MaxSessions > 0 && len(sessions) == query.MaxSessions {
			tally.since = row.Updated + 1
			tally.query.Since = tally.since.Time()
			break
		}
		sessions = append(sessions, row.Session)
	}
	for batch := range slices.Chunk(sessions, usageBatch) {
		logs, err := h.source.ReadEach(ctx, batch, eventlog.StateCache)
		if err != nil {
			return UsageReport{}, err
		}
		_ = stored.InParallel(len(batch), func(i int) error {
			if ctx.Err() == nil {
				tally.add(ctx, batch[i], logs[i])
			}
			return nil
		})
	}
	return tally.report(), ctx.Err()
}

// usageBatch is how many logs are fetched together.
const usageBatch = 128

// usageTally is one call of [Host.Usage].
type usageTally struct {
	host  *Host
	query UsageQuery
	since event.Time

	mu         sync.Mutex
	totals     usageTotals
	unreadable []Unreadable
}

type usageTotals struct {
	tokens map[UsageGroup]Usage
	turns  map[TurnGroup]int
}

func newUsageTotals() usageTotals { return usageTotals{map[UsageGroup]Usage{}, map[TurnGroup]int{}} }

// add counts all of a session's tokens, or else lists it as unreadable.
func (t *usageTally) add(ctx context.Context, id ID, log eventlog.Reader) {
	totals, err := t.read(ctx, id, log)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && !is[*NotFoundError](err) {
		t.unreadable = append(t.unreadable, Unreadable{Session: id, Err: err})
	}
	for group, usage := range totals.tokens {
		t.totals.tokens[group] = t.totals.tokens[group].Plus(usage)
	}
	for group, count := range totals.turns {
		t.totals.turns[group] += count
	}
}

// view returns a session from its fetched log, which may be nil, unless it is loaded here.
func (t *usageTally) view(ctx context.Context, id ID, log eventlog.Reader) (*View, error) {
	if t.host.sessions.has(id) {
		return t.host.currentView(ctx, id)
	}
	return t.host.source.ReadFrom(ctx, id, log)
}

func (t *usageTally) read(ctx context.Context, id ID, log eventlog.Reader) (usageTotals, error) {
	view, err := t.view(ctx, id, log)
	if err != nil {
		return usageTotals{}, err
	}
	totals, value := newUsageTotals(), view.Labels()[t.query.By]
	var counted Usage
	count := func(spending stored.Spending) {
		group := UsageGroup{Value: value, Model: spending.Model, From: t.query.periodOf(spending.Time)}
		totals.tokens[group], counted = totals.tokens[group].Plus(spending.Usage), counted.Plus(spending.Usage)
	}
	isPruned := view.Floor() > 1
	for spending, err := range stored.Spendings(ctx, view, t.since) {
		switch {
		case is[*TruncatedError](err):
			isPruned = true
		case err != nil:
			return usageTotals{}, err
		case spending.Terminal != "":
			totals.turns[TurnGroup{spending.Terminal, t.query.periodOf(spending.Time)}]++
		default:
			count(spending)
		}
	}
	// The times of pruned calls are lost, so they count only if the whole session is recent enough.
	if !isPruned || view.Created < t.since {
		return totals, nil
	}
	ofChildren, err := t.usageOfChildren(ctx, id)
	if err != nil {
		return usageTotals{}, err
	}
	if pruned := stored.UsageSinceCreation(view).Minus(ofChildren).Minus(counted); pruned != (Usage{}) {
		count(stored.Spending{Time: view.Created, Usage: pruned})
	}
	return totals, nil
}

// usageOfChildren returns the tokens that a session's total includes, and that its children count for themselves.
func (t *usageTally) usageOfChildren(ctx context.Context, parent ID) (total Usage, err error) {
	children, err := t.host.Find(ctx, Query{Parent: parent, Match: func(child Summary) bool { return child.Call != ID{} }})
	if err != nil {
		return total, err
	}
	for _, child := range children.Sessions {
		if view, err := t.host.currentView(ctx, child.Session); err == nil {
			total = total.Plus(view.Usage())
		}
	}
	return total, nil
}

func (t *usageTally) report() UsageReport {
	report := UsageReport{Unreadable: t.unreadable, Turns: t.totals.turns, Since: t.query.Since}
	inOrder := func(a, b UsageGroup) int {
		return cmp.Or(cmp.Compare(a.Value, b.Value), cmp.Compare(a.Model, b.Model), a.From.Compare(b.From))
	}
	for _, group := range slices.SortedFunc(maps.Keys(t.totals.tokens), inOrder) {
		report.Rows = append(report.Rows, UsageRow{group, t.totals.tokens[group]})
	}
	return report
}

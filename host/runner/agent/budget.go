package agent

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/refold/refold/host"
)

// readsPerPeriod is how often, at most, a budget adds up one tenant's logs.
const readsPerPeriod = 60

// TokenBudget returns middleware that allows each value of a label, such as each tenant, so many input and output
// tokens in each period. Once they are spent, its turns wait for the next period. A session without the label has no budget.
//
// The tokens are added up from the store's logs, so the count survives a restart and covers all replicas. A host counts
// its own calls as they end, and those of others within a sixtieth of the period. Calls under way can overspend.
//
// It panics unless tokens and period are positive, as that is a mistake in the program.
func TokenBudget(label string, tokens int64, period time.Duration) ModelMiddleware {
	if tokens <= 0 || period <= 0 {
		panic("agent.TokenBudget: the tokens and the period must be positive")
	}
	var accounts accounts
	return func(ctx context.Context, call ModelCall, next ModelFunc) (Response, error) {
		tenant, hasLabel := call.Labels[label]
		if !hasLabel {
			return next(ctx, call)
		}
		now := call.clock.Now()
		from := now.Truncate(period)
		account := accounts.of(tenant, from)
		if err := account.refresh(ctx, host.UsageQuery{Labels: host.Labels{label: tenant}, Since: from}, now, period/readsPerPeriod); err != nil {
			return Response{}, &ModelError{Class: Transient, Message: "cannot add up the tokens of the budget: " + err.Error()}
		}
		if account.spent.Load() >= tokens {
			return Response{}, WaitUntil(from.Add(period))
		}
		response, err := next(ctx, call)
		if used := response.Usage; used != nil {
			account.spent.Add(used.Input + used.Output)
		}
		return response, err
	}
}

// accounts holds what each tenant has spent in the present period.
type accounts struct {
	mu       sync.Mutex
	from     time.Time
	byTenant map[string]*account
}

func (a *accounts) of(tenant string, from time.Time) *account {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byTenant == nil || !from.Equal(a.from) {
		a.from, a.byTenant = from, map[string]*account{}
	}
	if a.byTenant[tenant] == nil {
		a.byTenant[tenant] = &account{reading: make(chan struct{}, 1)}
	}
	return a.byTenant[tenant]
}

type account struct {
	spent atomic.Int64

	reading  chan struct{} // held by the call that uses nextRead
	nextRead time.Time
}

// refresh takes in what the logs say, unless they were read within the last interval.
func (a *account) refresh(ctx context.Context, query host.UsageQuery, now time.Time, interval time.Duration) error {
	select {
	case a.reading <- struct{}{}:
		defer func() { <-a.reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if now.Before(a.nextRead) {
		return nil
	}
	report, err := host.FromContext(ctx).Usage(ctx, query)
	if err != nil {
		return err
	}
	var logged int64
	for _, row := range report.Rows {
		logged += row.Usage.Input + row.Usage.Output
	}
	// The logs may lack this host's latest calls, so the count never falls.
	a.spent.Add(max(0, logged-a.spent.Load()))
	a.nextRead = now.Add(interval)
	return nil
}

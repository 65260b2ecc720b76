// Package backlog bounds the memory that a host spends on readers that are
// behind: Go subscribers and the clients of every adapter together.
//
// Each reader has an [Account] in its host's one [Budget]. Above [SoftLimit], a
// reader that is behind gets nothing more that can be dropped or put off. Above
// [HardLimit], readers that have stopped are evicted.
package backlog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// SoftLimit is the total above which a reader may queue only its Allowance.
	SoftLimit = 32 << 20
	// HardLimit is the total above which stalled readers are evicted.
	HardLimit = 128 << 20
	// StallTime is how long a reader may take nothing while the total is above HardLimit.
	StallTime = 2 * time.Second

	// Allowance is what any reader may queue, so that stalled readers do not starve the others.
	Allowance = 4 << 20
)

// Budget is what the readers of one host have queued. The zero value is ready to use.
type Budget struct {
	total atomic.Int64

	mu             sync.Mutex
	accounts       map[*Account]struct{}
	backUnderLimit chan struct{} // not nil while the total is above HardLimit; closed when it no longer is
}

// Owner gives the struct that embeds it a [Budget], which only [Of] can reach.
// That lets a host share its budget with the adapters and export nothing.
type Owner struct{ own Budget }

func (o *Owner) budget() *Budget { return &o.own }

// Of returns the budget of a host.
func Of(host interface{ budget() *Budget }) *Budget { return host.budget() }

// Total returns the bytes that all readers have queued.
func (b *Budget) Total() int64 { return b.total.Load() }

// Open adds a reader. evict is called, from a goroutine of the budget, if the reader
// must give up what it has queued. It must release all of that, and must not block.
func (b *Budget) Open(evict func()) *Account {
	account := &Account{budget: b, evict: evict}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.accounts == nil {
		b.accounts = map[*Account]struct{}{}
	}
	b.accounts[account] = struct{}{}
	return account
}

// AwaitRoom waits while the total is above [HardLimit], or until ctx ends.
func (b *Budget) AwaitRoom(ctx context.Context) {
	b.mu.Lock()
	backUnderLimit := b.backUnderLimit
	b.mu.Unlock()
	if backUnderLimit == nil {
		return
	}
	select {
	case <-backUnderLimit:
	case <-ctx.Done():
	}
}

// noteTotal starts the watch for stalled readers when the total has passed HardLimit, and ends it when the total is back.
func (b *Budget) noteTotal() {
	b.mu.Lock()
	defer b.mu.Unlock()
	over := b.total.Load() > HardLimit
	switch {
	case over && b.backUnderLimit == nil:
		b.backUnderLimit = make(chan struct{})
		go b.evictUntil(b.backUnderLimit)
	case !over && b.backUnderLimit != nil:
		close(b.backUnderLimit)
		b.backUnderLimit = nil
	}
}

// evictUntil evicts stalled readers, the largest first, until backUnderLimit is closed.
// It frees up to half of the limit at once, so that the next few answers need not wait again.
func (b *Budget) evictUntil(backUnderLimit <-chan struct{}) {
	for {
		b.mu.Lock()
		accounts := slices.Collect(maps.Keys(b.accounts))
		b.mu.Unlock()
		held := make(map[*Account]int64, len(accounts))
		for _, account := range accounts {
			account.madeProgress.Store(false)
			held[account] = account.queuedBytes.Load()
		}
		select {
		case <-backUnderLimit:
			return
		case <-time.After(StallTime):
		}
		slices.SortFunc(accounts, func(x, y *Account) int { return cmp.Compare(held[y], held[x]) })
		for _, account := range accounts {
			stalled := held[account] > 0 && !account.madeProgress.Load()
			if stalled && b.total.Load() > HardLimit/2 {
				account.evict()
			}
		}
	}
}

// Account is what one reader has queued. It is safe for concurrent use.
type Account struct {
	budget       *Budget
	evict        func()
	queuedBytes  atomic.Int64
	madeProgress atomic.Bool // the reader has taken something since the budget last looked
}

// HasRoom reports whether the host can afford to queue size more bytes for this
// reader. A reader with nothing queued always has room.
func (a *Account) HasRoom(size int) bool {
	held := a.queuedBytes.Load()
	return held == 0 || held+int64(size) <= Allowance || a.budget.Total()+int64(size) <= SoftLimit
}

// Add counts bytes that have been queued, whether there was room for them or not.
func (a *Account) Add(size int) { a.change(int64(size)) }

// Release counts bytes that the reader has taken, or that were dropped.
func (a *Account) Release(size int) {
	a.madeProgress.Store(true)
	a.change(-int64(size))
}

func (a *Account) change(by int64) {
	a.queuedBytes.Add(by)
	total := a.budget.total.Add(by)
	if wasOver, isOver := total-by > HardLimit, total > HardLimit; wasOver != isOver {
		a.budget.noteTotal()
	}
}

// Close removes a reader that has released all that it had queued.
func (a *Account) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	delete(a.budget.accounts, a)
}

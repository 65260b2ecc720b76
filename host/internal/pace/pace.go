// Package pace slows a host's calls to a server that has refused some as too many.
//
// Sessions that each backed off alone would keep the server at its limit with refused calls, and the
// unlucky ones would run out of attempts. So calls that share a limit stand in one queue. A refusal
// sets its rate a little below what the server has just taken. Each second without one raises the
// rate, slowly at first, until there is no limit again.
package pace

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/refold/refold/host/internal/clock"
)

const (
	margin      = 0.9  // of the rate that the server took
	firstGrowth = 0.05 // after one second without a refusal; it doubles with each further one, up to 1

	// Calls a second. A server that takes fewer than the least is left to each call's own retries.
	leastRate = 1
	unlimited = 1 << 20

	// catchUp is how far the queue may fall behind its schedule, as timers run late, and still make that up.
	catchUp = 100 * time.Millisecond
	// restAfterStall is how long a server that has hung is best left alone.
	restAfterStall = 5 * time.Minute
	// idleLifetime is how long a limit that nothing uses is remembered.
	idleLifetime = 10 * time.Minute
)

// Limits holds a host's limits by name. The zero value is ready to use.
type Limits struct {
	mu     sync.Mutex
	byName map[string]*Limit
}

// Get returns the limit with that name.
func (l *Limits) Get(name string, clock clock.Clock) *Limit {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit := l.byName[name]; limit != nil {
		return limit
	}
	if l.byName == nil {
		l.byName = map[string]*Limit{}
	}
	maps.DeleteFunc(l.byName, func(_ string, limit *Limit) bool { return limit.isIdle() })
	l.byName[name] = &Limit{clock: clock, front: make(chan struct{}, 1), rate: unlimited, current: &second{start: clock.Now()}, previous: &second{}}
	return l.byName[name]
}

// Limit paces the calls that count against one of a server's limits.
type Limit struct {
	clock clock.Clock
	front chan struct{} // held by the first call of the queue; the others wait for it in order

	mu                sync.Mutex
	rate, growth      float64
	current, previous *second
	nextCall          time.Time
	delayedUntil      time.Time
	restsUntil        time.Time // zero unless the last call to end had stalled
}

// second counts the calls that began in one second.
type second struct {
	start      time.Time
	taken      int  // and not refused since
	hadRefusal bool // of any call
}

// Refused reports that the server has refused a call as one too many, with the delay that it stated, if it did.
type Refused func(delay time.Duration)

// Wait returns when a call may be made.
func (l *Limit) Wait(ctx context.Context) (Refused, error) {
	select {
	case l.front <- struct{}{}:
		defer func() { <-l.front }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if wait := l.reserve(); wait > 0 {
		if err := clock.Sleep(ctx, l.clock, wait); err != nil {
			return nil, err
		}
	}
	began := l.count()
	return func(delay time.Duration) { l.slowDown(began, delay) }, nil
}

// Delay returns what is left of the last delay that the server has stated.
func (l *Limit) Delay() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, l.delayedUntil.Sub(l.clock.Now()))
}

// Ended notes whether a call that has ended had stalled.
func (l *Limit) Ended(stalled bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.restsUntil = time.Time{}
	if stalled {
		l.restsUntil = l.clock.Now().Add(restAfterStall)
	}
}

// IsResting reports whether the server has lately stalled, or one call is finding out if it still does.
func (l *Limit) IsResting() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clock.Now().Before(l.restsUntil)
}

// reserve takes the next place in the schedule, and returns how far off that is.
func (l *Limit) reserve() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.advance()
	if l.rate >= unlimited {
		return 0
	}
	gap := time.Duration(float64(time.Second) / l.rate)
	wait := min(max(l.nextCall.Sub(now), -catchUp), time.Second/leastRate) // The clock may have been set back.
	l.nextCall = now.Add(wait + gap)
	return wait
}

func (l *Limit) count() *second {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.advance()
	if !l.restsUntil.IsZero() {
		l.restsUntil = now.Add(restAfterStall)
	}
	l.current.taken++
	return l.current
}

func (l *Limit) slowDown(began *second, delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.advance()
	began.taken--
	l.current.hadRefusal = true
	l.rate = max(leastRate, min(l.rate, margin*float64(max(l.previous.taken, l.current.taken))))
	l.growth = firstGrowth
	l.delayedUntil = now.Add(delay)
}

// advance closes the seconds that have passed, and returns the time.
func (l *Limit) advance() time.Time {
	now := l.clock.Now()
	passed := now.Sub(l.current.start).Abs() / time.Second
	if passed == 0 {
		return now
	}
	calm := passed
	if l.current.hadRefusal {
		calm--
	}
	for ; calm > 0 && l.rate < unlimited; calm-- {
		l.rate *= 1 + l.growth
		l.growth = min(2*l.growth, 1)
	}
	l.previous, l.current = l.current, &second{start: now}
	if passed > 1 {
		l.previous = &second{}
	}
	return now
}

func (l *Limit) isIdle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clock.Now().Sub(l.current.start) > idleLifetime
}

package sim

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// clock is a [host.Clock] that moves, and fires a timer, only when the schedule says so.
type clock struct {
	mu     sync.Mutex
	now    time.Time
	timers []*timer
}

type timer struct {
	delay time.Duration
	fire  func()
}

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *clock) AfterFunc(delay time.Duration, f func()) func() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{delay, f}
	c.timers = append(c.timers, t)
	return func() bool { return c.stop(t) }
}

// stop reports whether the timer was still pending.
func (c *clock) stop(t *timer) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.Index(c.timers, t)
	if i >= 0 {
		c.timers = slices.Delete(c.timers, i, i+1)
	}
	return i >= 0
}

// shift moves the clock, which may be backward.
func (c *clock) shift(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
}

// pending returns the timers that have not fired, with the shortest delays first.
func (c *clock) pending() []*timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(c.timers), func(a, b *timer) int { return cmp.Compare(a.delay, b.delay) })
}

// fire runs a timer whatever its deadline, unless it has been stopped.
func (c *clock) fire(t *timer) {
	wasPending := c.stop(t)
	if wasPending {
		go t.fire()
	}
}

package sim

import (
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

type timer struct{ fire func() }

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *clock) AfterFunc(_ time.Duration, f func()) func() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{f}
	c.timers = append(c.timers, t)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		i := slices.Index(c.timers, t)
		if i >= 0 {
			c.timers = slices.Delete(c.timers, i, i+1)
		}
		return i >= 0
	}
}

// shift moves the clock, which may be backward.
func (c *clock) shift(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
}

// fire runs one pending timer, chosen by n, whatever its deadline.
func (c *clock) fire(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timers) > 0 {
		i := n % len(c.timers)
		go c.timers[i].fire()
		c.timers = slices.Delete(c.timers, i, i+1)
	}
}

package agenttest

import (
	"sync"
	"time"
)

// clock is a [host.Clock] that runs as the system's does, and that a test can also move forward.
type clock struct {
	mu     sync.Mutex
	ahead  time.Duration
	timers map[*time.Timer]time.Time // when each falls due on this clock
}

func newClock() *clock { return &clock{timers: map[*time.Timer]time.Time{}} }

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Now().Add(c.ahead)
}

func (c *clock) AfterFunc(d time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var timer *time.Timer
	// remove reports whether the timer had neither fired nor been stopped.
	remove := func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		_, pending := c.timers[timer]
		delete(c.timers, timer)
		timer.Stop()
		return pending
	}
	timer = time.AfterFunc(d, func() {
		if remove() {
			f()
		}
	})
	c.timers[timer] = time.Now().Add(c.ahead).Add(d)
	return remove
}

func (c *clock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ahead += d
	for timer, due := range c.timers {
		timer.Reset(time.Until(due) - c.ahead)
	}
}

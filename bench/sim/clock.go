package sim

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

// clock is a [host.Clock] that moves, and fires a timer, only when the schedule says so.
// As on a real machine, its time of day can jump, and its timers take no notice of that.
type clock struct {
	mu        sync.Mutex
	now       time.Time
	uptime    time.Duration
	timers    []*timer
	hasJumped bool
}

type timer struct {
	delay time.Duration
	due   time.Duration // as an uptime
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
	t := &timer{delay, c.uptime + delay, f}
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

// set makes the time of day jump.
func (c *clock) set(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now, c.hasJumped = now, true
}

// advance lets time pass, and returns the new uptime. It fires nothing.
func (c *clock) advance(d time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now, c.uptime = c.now.Add(d), c.uptime+d
	return c.uptime
}

// pending returns the timers that have not fired, in the order in which they fall due.
func (c *clock) pending() []*timer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(c.timers), func(a, b *timer) int { return cmp.Compare(a.due, b.due) })
}

// fireTimers fires those of a host's timers that are chosen, one after the other, whether or not they are due.
func (w *world) fireTimers(p *process, chosen func(*timer) bool) {
	for _, t := range p.clock.pending() {
		if chosen(t) && p.clock.stop(t) {
			w.noteTimer(p, t)
			go t.fire()
			w.runHosts()
		}
	}
}

// moment is longer than a poll's pause or a short back-off. No session becomes idle in a few of them.
const moment = 10 * time.Second

// elapse lets time pass for every host.
func (w *world) elapse(d time.Duration) {
	w.runHosts()
	w.now = w.now.Add(d)
	uptimes := make([]time.Duration, len(w.processes))
	for i, p := range w.processes {
		uptimes[i] = p.clock.advance(d)
	}
	for i, p := range w.processes {
		w.fireTimers(p, func(t *timer) bool { return t.due <= uptimes[i] })
	}
}

// passTime lets time pass. Or else one host's clock jumps, and some of its timers fire early.
func (w *world) passTime(_ context.Context, s *session) {
	if !w.oneIn(4) {
		d := pick(w, time.Second, moment, moment, time.Minute, 6*time.Minute, pick(w, 20*time.Minute, 25*time.Hour))
		w.note("%s pass", d)
		w.elapse(d)
		return
	}
	p, offset := w.processOf(s), pick(w, 0, time.Millisecond, time.Minute, time.Hour, -time.Hour)
	w.note("the clock of %s is now off by %s, and some timers fire", p, offset)
	w.stats.addIf(ClockJumps, offset != 0)
	p.clock.set(w.now.Add(offset))
	w.fireTimers(p, func(*timer) bool { return w.oneIn(2) })
}

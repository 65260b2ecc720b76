package pace

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type bubbleClock struct{}

func (bubbleClock) Now() time.Time { return time.Now() }

func (bubbleClock) AfterFunc(d time.Duration, f func()) func() bool { return time.AfterFunc(d, f).Stop }

// server takes a number of calls in each period, and refuses the rest.
type server struct {
	calls  int
	period time.Duration

	mu             sync.Mutex
	window         time.Time
	taken, refused int
}

func (s *server) takes() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if window := time.Now().Truncate(s.period); window != s.window {
		s.window, s.taken = window, 0
	}
	if s.taken == s.calls {
		s.refused++
		return false
	}
	s.taken++
	return true
}

func TestAFloodPassesNearlyAsFastAsTheServerTakesIt(t *testing.T) {
	const calls, least = 5000, 50 * time.Second
	for name, c := range map[string]struct {
		server  *server
		hosts   int
		latency time.Duration
	}{
		"100 a second":     {&server{calls: 100, period: time.Second}, 1, time.Millisecond},
		"one each 10 ms":   {&server{calls: 1, period: 10 * time.Millisecond}, 1, time.Millisecond},
		"1,000 each 10 s":  {&server{calls: 1000, period: 10 * time.Second}, 1, time.Millisecond},
		"slow to refuse":   {&server{calls: 100, period: time.Second}, 1, 1500 * time.Millisecond},
		"from three hosts": {&server{calls: 100, period: time.Second}, 3, 50 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hosts, began := make([]Limits, c.hosts), time.Now()
				var all sync.WaitGroup
				for i := range calls {
					all.Go(func() {
						for {
							refused, _ := hosts[i%c.hosts].Get("model", bubbleClock{}).Wait(t.Context())
							taken := c.server.takes()
							time.Sleep(c.latency)
							if taken {
								return
							}
							refused(0)
							time.Sleep(time.Second)
						}
					})
				}
				all.Wait()
				// Nothing can spare the first rush its refusals.
				if took := time.Since(began); took > 2*least || c.server.refused > 2*calls {
					t.Errorf("it took %v, with %d refusals", took, c.server.refused)
				}
			})
		})
	}
}

func TestALimitSlowsOnlyItsOwnCallsAndOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits Limits
		timeCalls := func(name string) time.Duration {
			began := time.Now()
			for range 3 {
				_, _ = limits.Get(name, bubbleClock{}).Wait(t.Context())
			}
			return time.Since(began)
		}
		limit := limits.Get("limited", bubbleClock{})
		refused, _ := limit.Wait(t.Context())
		refused(5 * time.Second)
		if delay, other, own := limit.Delay(), timeCalls("other"), timeCalls("limited"); delay != 5*time.Second || other != 0 || own < time.Second {
			t.Errorf("with a delay of %v, other calls took %v and its own %v", delay, other, own)
		}

		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := limit.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a wait outlasted its context: %v", err)
		}

		time.Sleep(time.Minute)
		if took := timeCalls("limited"); took != 0 || limit.Delay() != 0 {
			t.Errorf("a minute later, calls took %v", took)
		}
		time.Sleep(2 * idleLifetime)
		timeCalls("new")
		if len(limits.byName) != 1 {
			t.Errorf("%d limits are remembered", len(limits.byName))
		}
	})
}

package bench

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/refold/refold/host"
)

// CommandBytes is the size of a command's text.
const CommandBytes = 300

var commandText = prose(CommandBytes)

func prose(size int) string {
	const sentence = "Rename the helper, keep its tests green, and say what you changed. "
	return strings.Repeat(sentence, size/len(sentence)+1)[:size]
}

// Store is something that keeps sessions.
type Store interface {
	NewSession() (Session, error)
	Close() error
}

// Session takes commands, from many goroutines at once.
type Session interface {
	// Submit checks that id is new, stores the command, and returns when that is durable.
	Submit(id host.ID, text string) error
}

// Shape is how many clients a store has. Each waits for its ack before it sends again.
type Shape struct {
	Sessions int
	InFlight int // clients of each session
}

// Limit ends a load at whichever comes first. Every client sends at least once.
type Limit struct {
	Commands int
	Time     time.Duration
}

// Result is what a load measured.
type Result struct {
	Elapsed   time.Duration
	Latencies []time.Duration // one for each ack, sorted
}

// Rate returns acks a second.
func (r Result) Rate() float64 { return float64(len(r.Latencies)) / r.Elapsed.Seconds() }

// Percentile returns the latency that p percent of the acks beat.
func (r Result) Percentile(p int) time.Duration { return r.Latencies[len(r.Latencies)*p/100] }

// NewSessions makes n sessions in a store.
func NewSessions(store Store, n int) ([]Session, error) {
	sessions := make([]Session, n)
	for i := range sessions {
		session, err := store.NewSession()
		if err != nil {
			return nil, err
		}
		sessions[i] = session
	}
	return sessions, nil
}

// Drive sends commands to every session from inFlight clients each.
func Drive(sessions []Session, inFlight int, limit Limit) (Result, error) {
	clients := len(sessions) * inFlight
	latencies := make([][]time.Duration, clients)
	began := time.Now()
	err := runConcurrently(clients, func(client int) error {
		session := sessions[client%len(sessions)]
		var mine []time.Duration
		for range max(1, limit.Commands/clients) {
			id, sent := host.NewID(), time.Since(began)
			if err := session.Submit(id, commandText); err != nil {
				return err
			}
			acked := time.Since(began)
			mine = append(mine, acked-sent)
			if acked > limit.Time {
				break
			}
		}
		latencies[client] = mine
		return nil
	})
	result := Result{time.Since(began), slices.Concat(latencies...)}
	slices.Sort(result.Latencies)
	return result, err
}

// runConcurrently calls do n times at once.
func runConcurrently(n int, do func(i int) error) error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = do(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// timed returns how long do took.
func timed(do func() error) (time.Duration, error) {
	began := time.Now()
	err := do()
	return time.Since(began), err
}

package bench

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/refold/refold/host"
)

// Flood is prompts worth ten times an ephemeral host's memory limit. The echo
// runner answers each, so the logs are given twice that.
type Flood struct {
	Limit       int64 // --memory-limit
	PromptBytes int
	Turns       int // in each session; zero is one session for all
	InFlight    int
}

// Floods returns one long session and many short ones, each in lock step and pipelined.
func Floods(limit int64, promptBytes int) []Flood {
	var floods []Flood
	for _, turns := range []int{0, 4} {
		for _, inFlight := range []int{1, 256} {
			floods = append(floods, Flood{Limit: limit, PromptBytes: promptBytes, Turns: turns, InFlight: inFlight})
		}
	}
	return floods
}

// Allowance returns what the process must stay under.
func (f Flood) Allowance() int64 { return 2*f.Limit + 48<<20 }

// FloodResult is what a flood measured.
type FloodResult struct {
	Memory
	// Refused is the share of the prompts that came when what cannot be evicted had filled the budget.
	Refused float64
}

// Flood sends f to refold serve --no-session-log.
func (b Binary) Flood(f Flood) (result FloodResult, err error) {
	err = b.serve([]string{"--no-session-log", "--memory-limit", fmt.Sprint(f.Limit)}, func(s *server) (err error) {
		run := floodRun{Flood: f, server: s, prompt: prose(f.PromptBytes), total: 10 * f.Limit / int64(f.PromptBytes)}
		run.first, err = s.start()
		if err != nil {
			return err
		}
		if err := runConcurrently(f.InFlight, run.client); err != nil {
			return err
		}
		result.Refused = float64(run.refused.Load()) / float64(run.total)
		result.Memory, err = s.memory()
		return err
	})
	return result, err
}

// floodRun is a flood under way.
type floodRun struct {
	Flood
	server        *server
	prompt        string
	first         host.ID
	total         int64
	sent, refused atomic.Int64
}

func (f *floodRun) client(int) error {
	session := f.first
	for turn := 0; ; turn++ {
		sent := f.sent.Add(1)
		if sent > f.total {
			return nil
		}
		if f.Turns > 0 && turn%f.Turns == 0 {
			// A full host starts no session, and the prompts go on to the last one.
			next, err := f.server.start()
			if err == nil {
				session = next
			} else if !isRefusal(err, "overloaded") {
				return err
			}
		}
		err := f.send(session)
		if isRefusal(err, "overloaded") {
			f.refused.Add(1)
		} else if err != nil {
			return err
		}
	}
}

// send submits one prompt. While the session's queue is full it retries, after a pause that grows with the number of clients.
func (f *floodRun) send(session host.ID) error {
	for {
		if _, err := f.server.startTurn(session, f.prompt); !isRefusal(err, "backpressured") {
			return err
		}
		time.Sleep(time.Duration(10+f.InFlight) * 200 * time.Microsecond)
	}
}

package main

import (
	"fmt"

	"github.com/refold/refold/bench"
)

func (s *suite) measureIdle() error {
	stored, err := s.fill(s.sessions, bench.EventsIn100KB, bench.Closed)
	if err != nil {
		return err
	}
	memory, err := s.binary.Idle(stored)
	s.addRow(idleTable, count(s.sessions), mebibytes(memory.Now))
	return err
}

func (s *suite) measureFloods() error {
	for _, f := range s.floods {
		result, err := s.binary.Flood(f)
		if err != nil {
			return err
		}
		sessions := "one"
		if f.Turns > 0 {
			sessions = fmt.Sprintf("many, of %d turns", f.Turns)
		}
		s.addRow(floodTable,
			mebibytes(f.Limit), fmt.Sprintf("%d KiB", f.PromptBytes>>10), sessions, count(f.InFlight), fmt.Sprintf("%.0f%%", 100*result.Refused),
			mebibytes(result.Peak),
		)
	}
	return nil
}

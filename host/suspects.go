package host

import (
	"sync"
	"sync/atomic"

	"github.com/refold/refold/fold"
)

// suspects is the sessions that a host runs although their turns may have killed earlier hosts. See [fold.Env.AdmitSuspect].
type suspects struct {
	count atomic.Int64 // of admitted, so that a host with none takes no lock at each commit

	mu       sync.Mutex
	admitted map[ID]bool // whether each must run alone
}

func (s *suspects) admitter(session ID) func(others int, alone bool) bool {
	return func(others int, alone bool) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, admitted := s.admitted[session]; admitted {
			return true
		}
		if len(s.admitted) > others {
			return false
		}
		for _, runsAlone := range s.admitted {
			if runsAlone {
				return false
			}
		}
		if s.admitted == nil {
			s.admitted = map[ID]bool{}
		}
		s.admitted[session] = alone
		s.count.Store(int64(len(s.admitted)))
		return true
	}
}

// review releases a session that has made progress, or waits.
func (s *suspects) review(state *fold.State) {
	if !state.Suspect() {
		s.release(state.Header.Session)
	}
}

func (s *suspects) release(session ID) {
	if s.count.Load() == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.admitted, session)
	s.count.Store(int64(len(s.admitted)))
}

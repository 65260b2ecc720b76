package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/refold/refold/host"
)

// keepAliveFactor is how many times longer a stream may send only keep-alives
// than it may be silent. Some models send nothing else while they think.
const keepAliveFactor = 12

// generateWatched calls a model, and gives up on it if its stream stalls.
func generateWatched(ctx context.Context, model Model, request *Request, stream *watchedStream) (_ Response, stalled bool, _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream.start(cancel)
	defer stream.stop()
	response, err := model.Generate(ctx, request, stream)
	if stall, stalled := errors.AsType[*ModelError](context.Cause(ctx)); err != nil && stalled {
		return response, true, stall
	}
	return response, false, err
}

// watchedStream is the [Stream] that a model writes to. It notes when things arrive.
type watchedStream struct {
	Stream
	clock        host.Clock
	timeout      time.Duration
	onFirstToken func()
	onStall      func(error)

	mu                    sync.Mutex
	lastAlive, lastOutput time.Time
	hasOutput             bool
	forwarding            bool        // A slow session is no fault of the endpoint's.
	stopTimer             func() bool // nil once the watch has ended
}

func (s *watchedStream) start(onStall func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onStall = onStall
	s.lastAlive = s.clock.Now()
	s.lastOutput = s.lastAlive
	s.stopTimer = s.clock.AfterFunc(s.timeout, s.check)
}

func (s *watchedStream) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTimer()
	s.stopTimer = nil
}

// check runs when the stream may have stalled. That is cheaper than moving a timer for every token.
func (s *watchedStream) check() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	silenceLeft := s.timeout - now.Sub(s.lastAlive)
	// Dividing keeps a very long timeout from overflowing.
	hasKeptAliveTooLong := now.Sub(s.lastOutput)/keepAliveFactor >= s.timeout
	switch {
	case s.stopTimer == nil:
	case s.forwarding:
		s.stopTimer = s.clock.AfterFunc(s.timeout, s.check)
	case silenceLeft <= 0:
		s.onStall(&ModelError{Class: Transient, Message: fmt.Sprintf("the model endpoint sent nothing for %v", s.timeout)})
	case hasKeptAliveTooLong:
		s.onStall(&ModelError{Class: Transient, Message: fmt.Sprintf("the model endpoint sent only keep-alives for %v", keepAliveFactor*s.timeout)})
	default:
		s.stopTimer = s.clock.AfterFunc(min(silenceLeft, s.timeout), s.check)
	}
}

func (s *watchedStream) Text(text string)      { s.forward(s.Stream.Text, text) }
func (s *watchedStream) Reasoning(text string) { s.forward(s.Stream.Reasoning, text) }

func (s *watchedStream) forward(send func(string), text string) {
	if text == "" {
		return
	}
	s.noteOutput(true)
	send(text)
	s.noteOutput(false)
}

func (s *watchedStream) Progress() {
	s.noteOutput(false)
	s.Stream.Progress()
}

func (s *watchedStream) KeepAlive() {
	s.mu.Lock()
	s.lastAlive = s.clock.Now()
	s.mu.Unlock()
	s.Stream.KeepAlive()
}

func (s *watchedStream) noteOutput(forwarding bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.hasOutput {
		s.hasOutput = true
		s.onFirstToken()
	}
	s.forwarding = forwarding
	if !forwarding {
		s.lastAlive = s.clock.Now()
		s.lastOutput = s.lastAlive
	}
}

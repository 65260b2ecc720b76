package agent

import (
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

var errStalled = errors.New("the model's stream stalled")

// stepStream is the [Stream] of one attempt. It passes a reply on to its step, and watches for a stall.
type stepStream struct {
	step         *host.Step
	stallTimeout time.Duration
	stallTimer   *time.Timer

	mu       sync.Mutex
	text     strings.Builder
	streamed bool
}

func newStepStream(step *host.Step, stallTimeout time.Duration, onStall func()) *stepStream {
	return &stepStream{step: step, stallTimeout: stallTimeout, stallTimer: time.AfterFunc(stallTimeout, onStall)}
}

func (s *stepStream) Text(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.text.Len() <= fold.MaxTextBytes { // the session refuses a longer message
		s.text.WriteString(text)
	}
	s.forward(s.step.Say, text)
}

func (s *stepStream) Reasoning(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forward(s.step.Think, text)
}

func (s *stepStream) Progress() { s.stallTimer.Reset(s.stallTimeout) }

// forward passes text on to the session, unless it is part of a summary, which may be one of several.
// The stall timer is stopped meanwhile, because a slow session is no fault of the endpoint's.
func (s *stepStream) forward(send func(string), text string) {
	if text != "" && !s.step.Summarize {
		s.streamed = true
		s.stallTimer.Stop()
		send(text)
	}
	s.Progress()
}

// received returns the message so far, and whether the session has been given any text or reasoning.
func (s *stepStream) received() (text string, streamed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String(), s.streamed
}

func (s *stepStream) stop() { s.stallTimer.Stop() }

func (s *stepStream) EndMessage() { s.Text("\n\n") }

func (s *stepStream) KeepAlive() {}

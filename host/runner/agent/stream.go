package agent

import (
	"strings"
	"sync"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// stepStream is the [Stream] that passes one attempt's reply on to its step.
// It passes on nothing of a summary, which may be one of several.
type stepStream struct {
	step *host.Step

	mu       sync.Mutex
	text     strings.Builder
	streamed bool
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

func (s *stepStream) EndMessage() { s.step.EndMessage() }
func (*stepStream) Progress()     {}
func (*stepStream) KeepAlive()    {}

func (s *stepStream) forward(send func(string), text string) {
	if text != "" && !s.step.Summarize {
		s.streamed = true
		send(text)
	}
}

// received returns the text so far, and whether the session has been given any text or reasoning.
func (s *stepStream) received() (text string, streamed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String(), s.streamed
}

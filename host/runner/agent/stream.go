package agent

import (
	"strings"
	"sync"

	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// stepStream is the [Stream] that passes one attempt's reply on to its step. It
// keeps a summary and passes on nothing of that, since it may be one of several.
type stepStream struct {
	step *host.Step

	mu      sync.Mutex
	output  streamOutput
	summary strings.Builder
}

// streamOutput describes what a model has streamed. The text of a reply is held by the session alone.
type streamOutput struct {
	summary   string
	textBytes int
	hasWords  bool // the text is not blank
	wasShown  bool // the session has been given some text or reasoning
}

func (s *stepStream) Text(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.output.textBytes += len(text)
	s.output.hasWords = s.output.hasWords || !isBlank(text)
	if s.step.Summarize && s.summary.Len() <= fold.MaxTextBytes { // the session refuses a longer one
		s.summary.WriteString(text)
		s.output.summary = s.summary.String()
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
		s.output.wasShown = true
		send(text)
	}
}

func (s *stepStream) received() streamOutput {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output
}

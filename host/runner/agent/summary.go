package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

const (
	summarizerPrompt = "You summarise a conversation, so that an assistant can carry on from the summary alone."
	summaryRequest   = "Summarise the conversation so far. Keep the user's goals and constraints, what was decided, what was done and found, " +
		"exact names, paths and values, and what is left to do. Use at most %d words, and reply with the summary only."
	earlierSummaryHeading = "A summary of how the conversation began:\n\n"
	conversationHeading   = "The conversation:\n\n"
	continuationHeading   = "\n\nThe conversation went on:\n\n"

	// summaryOverheadBytes is the size of a request for a summary, less the text to summarise.
	summaryOverheadBytes = len(summarizerPrompt+summaryRequest+earlierSummaryHeading+continuationHeading) + 2*messageOverheadBytes

	// minPieceBytes is the least text that is worth a request. A window with no room for it fails the summary.
	minPieceBytes   = 512
	maxSummaryWords = 2000
	bytesPerWord    = 7
	// maxCutSummaries bounds the cost of a model that never stops writing.
	maxCutSummaries = 2
)

// summarize answers a compaction. It reads the conversation in pieces that fit
// the window, and each request carries the summary of the pieces before.
func (r *runner) summarize(ctx context.Context, step *host.Step, history []event.Message, meter *meter) (host.Reply, error) {
	s := &summarizer{runner: r, step: step, meter: meter, room: math.MaxInt}
	s.fitRoomToWindow()
	summary, err := s.run(ctx, transcriptText(history, meter.resultLimit()))
	if err == nil {
		meter.recordEstimate(int64(len(basePrompt) + len(summary)))
	}
	return host.Reply{Answer: summary, Usage: s.usage, Context: meter.usage()}, err
}

// summarizer is one summary in the making.
type summarizer struct {
	runner *runner
	step   *host.Step
	meter  *meter
	room   int          // the bytes that one request has for a piece and the summary before it
	usage  *event.Usage // of all requests together
}

// fitRoomToWindow leaves a quarter of the window, if that is known, for the model's reply.
func (s *summarizer) fitRoomToWindow() {
	if s.meter.window == 0 {
		return
	}
	bytes := min(float64(s.meter.window)*3/4/s.meter.tokensPerByte(), math.MaxInt32)
	s.room = min(s.room, max(int(bytes)-summaryOverheadBytes, minPieceBytes))
}

// summaryLimit returns the most bytes of a summary that are kept. A model is asked for
// half as many. One that writes more must not crowd out the next piece, or the next prompt.
func (s *summarizer) summaryLimit() int { return s.room / 3 }

func (s *summarizer) run(ctx context.Context, unread string) (string, error) {
	summary, cutSummaries := "", 0
	for unread != "" {
		earlier := projections.Elide(summary, s.summaryLimit())
		piece := firstPiece(unread, s.room-len(earlier))
		call := &modelCall{runner: s.runner, step: s.step}
		answer, err := call.complete(ctx, s.request(earlier, piece))
		s.usage = addUsage(s.usage, call.usage)
		if err == nil {
			summary, unread = strings.TrimSpace(answer.text), unread[len(piece):]
			continue
		}

		failure, isModelError := errors.AsType[*ModelError](err)
		if !isModelError {
			return "", err
		}
		sent := len(earlier) + len(piece)
		switch {
		case failure.Class == Overflow && sent > minPieceBytes:
			s.meter.recordOverflow(int64(sent+summaryOverheadBytes), failure.Window)
		case failure.Class == OutputCut && cutSummaries < maxCutSummaries:
			cutSummaries++
		default:
			return "", turnError(failure)
		}
		s.room = max(sent/2, minPieceBytes)
		s.fitRoomToWindow()
	}
	return projections.Elide(summary, s.summaryLimit()), nil
}

// request asks for one summary of a piece and of the summary before it. It is one
// message of plain text, so it needs no tools, images or provider state, and suits any template.
func (s *summarizer) request(earlier, piece string) *Request {
	text := conversationHeading + piece
	if earlier != "" {
		text = earlierSummaryHeading + earlier + continuationHeading + piece
	}
	words := min(s.summaryLimit()/2/bytesPerWord, maxSummaryWords)
	text += "\n\n" + fmt.Sprintf(summaryRequest, words)
	return &Request{
		Session:  s.runner.session.Session,
		Model:    s.meter.model,
		System:   summarizerPrompt,
		Summary:  true,
		Messages: []event.Message{{Role: event.User, Text: text}},
		Effort:   cmp.Or(s.step.Effort, s.runner.agent.Effort),
	}
}

// firstPiece returns at most limit bytes from the start of text. If it can, it ends at a paragraph, a line or a word.
func firstPiece(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	piece := event.Cut(text, limit)
	for _, boundary := range []string{"\n\n", "\n", " "} {
		if i := strings.LastIndex(piece, boundary); i >= len(piece)*3/4 {
			return piece[:i+len(boundary)]
		}
	}
	return piece
}

// transcriptText writes a conversation as plain text, with as much of each result as the model was shown.
func transcriptText(history []event.Message, resultLimit int) string {
	var text strings.Builder
	for _, message := range history {
		switch {
		case message.Role == event.Engine:
			fmt.Fprintf(&text, "[note]\n%s\n\n", message.Text)
		case !isBlank(message.Text):
			fmt.Fprintf(&text, "[%s]\n%s\n\n", message.Role, message.Text)
		}
		if len(message.Images) > 0 {
			fmt.Fprintf(&text, "[the user showed %d image(s)]\n\n", len(message.Images))
		}
		for _, result := range message.Results {
			fmt.Fprintf(&text, "[assistant called %s]\n%s\n\n", result.Call.Tool, projections.Elide(string(result.Call.Args), resultLimit))
			fmt.Fprintf(&text, "[result]\n%s\n\n", projections.ShownOutput(result, resultLimit))
		}
	}
	return text.String()
}

package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"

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
	// maxGuesses is how often a piece is halved after a failure that its length may not have caused.
	// It bounds the cost of a model that never stops writing, and of a server that refuses everything.
	maxGuesses = 2
	// siftedParts bounds the cost of a search for refused text: it ends at a part this many times smaller than the conversation.
	siftedParts = 32

	refusedPartNote   = "[A part of the conversation was left out, because the model's endpoint refused it.]"
	refusedPartNotice = "the summary was refused, so the parts of the conversation that cause that are left out"
)

// summarize answers a compaction. It reads the conversation in pieces that fit
// the window, and each request carries the summary of the pieces before.
func (c *modelCall) summarize(ctx context.Context, history []event.Message) (host.Reply, error) {
	s := newSummarizer(c)
	summary, err := s.run(ctx, transcriptText(history, c.meter.resultLimit()))
	if failure, ok := errors.AsType[*ModelError](err); ok && (failure.Class == Refused || failure.Class == Filtered) {
		// A context that is too large to be sent could otherwise never be rid of what is refused.
		if trusted, differs := withoutDoubted(history); differs {
			c.announce(doubtedNotice, failure)
			summary, err = s.run(ctx, transcriptText(trusted, c.meter.resultLimit()))
		}
	}
	if failure, ok := errors.AsType[*ModelError](err); ok && failure.Class == Refused {
		summary, err = newSummarizer(c).sift(ctx, transcriptText(history, c.meter.resultLimit()), failure)
	}
	if err == nil {
		c.meter.recordEstimate(int64(len(basePrompt) + len(summary)))
	}
	return host.Reply{Answer: summary, Context: c.meter.usage()}, err
}

func withoutDoubted(history []event.Message) (trusted []event.Message, differs bool) {
	for _, message := range history {
		trusted, differs = append(trusted, message.Without(allDoubted)), differs || message.Doubted
	}
	return trusted, differs
}

// summarizer is one summary in the making.
type summarizer struct {
	*modelCall
	room int // the bytes that one request has for a piece and the summary before it
}

func newSummarizer(c *modelCall) *summarizer {
	s := &summarizer{modelCall: c, room: math.MaxInt}
	s.fitRoomToWindow()
	return s
}

// summaryProgress keeps a summary that a failure has interrupted. Without it, one
// that takes more requests than a rate limit allows in a row would never be finished.
type summaryProgress struct{ atomic.Pointer[partialSummary] }

// partialSummary summarises the first bytes of a transcript.
type partialSummary struct {
	summary string
	bytes   int
	digest  [sha256.Size]byte // of those bytes
}

func (p *summaryProgress) keep(summary, read string) {
	p.Store(&partialSummary{summary, len(read), sha256.Sum256([]byte(read))})
}

// resume returns what has been summarised of a transcript, and the rest of it.
func (p *summaryProgress) resume(transcript string) (summary, unread string) {
	kept := p.Swap(nil)
	if kept == nil || kept.bytes > len(transcript) || kept.digest != sha256.Sum256([]byte(transcript[:kept.bytes])) {
		return "", transcript
	}
	return kept.summary, transcript[kept.bytes:]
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

func (s *summarizer) run(ctx context.Context, transcript string) (string, error) {
	summary, unread := s.runner.summary.resume(transcript)
	guesses := 0
	for unread != "" {
		earlier := projections.Elide(summary, s.summaryLimit())
		piece := firstPiece(unread, s.room-len(earlier))
		answer, err := s.complete(ctx, draft{Request: s.request(earlier, piece)})
		if err == nil {
			summary, unread = strings.TrimSpace(answer.summary), unread[len(piece):]
			continue
		}

		failure, isModelError := errors.AsType[*ModelError](err)
		sent := len(earlier) + len(piece)
		switch {
		case isModelError && failure.Class == Overflow && sent > minPieceBytes:
			s.meter.recordOverflow(int64(sent+summaryOverheadBytes), failure.Window)
		case isModelError && (failure.Class == OutputCut || failure.Class == Refused) && guesses < maxGuesses:
			guesses++
		default:
			s.runner.summary.keep(summary, transcript[:len(transcript)-len(unread)])
			return "", err
		}
		s.room = max(sent/2, minPieceBytes)
		s.fitRoomToWindow()
	}
	return projections.Elide(summary, s.summaryLimit()), nil
}

// sift is the last resort for a transcript whose summary met a refusal with no known cause. It narrows each refusal
// down to a small part, and leaves that out. If the server refuses even a summary of nothing, no text is at fault.
func (s *summarizer) sift(ctx context.Context, transcript string, refusal *ModelError) (string, error) {
	if _, err := s.complete(ctx, draft{Request: s.request("", refusedPartNote)}); err != nil {
		return "", err
	}
	s.announce(refusedPartNotice, refusal)
	smallest := max(len(transcript)/siftedParts, minPieceBytes)
	summary, unread := s.runner.summary.resume(transcript)
	var note string // tells the user and the model, once a part has been left out
	for limit := len(transcript); unread != ""; {
		earlier := projections.Elide(summary, s.summaryLimit())
		piece := firstPiece(unread, min(limit, s.room-len(earlier)))
		answer, err := s.complete(ctx, draft{Request: s.request(earlier, piece)})
		switch failure, isModelError := errors.AsType[*ModelError](err); {
		case err == nil:
			summary, unread, limit = strings.TrimSpace(answer.summary), unread[len(piece):], 2*len(piece)
		case !isModelError || failure.Class != Refused && failure.Class != Overflow:
			s.runner.summary.keep(summary+note, transcript[:len(transcript)-len(unread)])
			return "", err
		case len(piece) > smallest:
			limit = len(piece) / 2
		default:
			note, unread = "\n\n"+refusedPartNote, unread[len(piece):]
		}
	}
	return strings.TrimSpace(projections.Elide(summary, s.summaryLimit()) + note), nil
}

// request asks for one summary of a piece and of the summary before it. It is one
// message of plain text, so it needs no tools, images or provider state, and suits any template.
func (s *summarizer) request(earlier, piece string) Request {
	text := conversationHeading + piece
	if earlier != "" {
		text = earlierSummaryHeading + earlier + continuationHeading + piece
	}
	words := min(s.summaryLimit()/2/bytesPerWord, maxSummaryWords)
	text += "\n\n" + fmt.Sprintf(summaryRequest, words)
	request := s.newRequest(summarizerPrompt, []event.Message{{Role: event.User, Text: text}})
	request.Summary = true
	return request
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

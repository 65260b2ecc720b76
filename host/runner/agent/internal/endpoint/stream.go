package endpoint

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
)

const (
	// usageTimeout is how long to wait for the token counts that follow a finished reply.
	usageTimeout = 5 * time.Second
	// drainTimeout is how long to wait for a response to end after its last event, so that its connection can be used again.
	drainTimeout = 100 * time.Millisecond
	// readBytes has room for the event of a token. Each stream holds this much, and net/http has a buffer of its own.
	readBytes = 1 << 10
)

// Reply puts one API's events together.
type Reply interface {
	// Add takes the data of one event, unless that reports an error. Its own error
	// is an [agent.ModelError], or else says that the event was malformed. It must not keep event.
	Add(event []byte) (Phase, error)
	// Usage returns the tokens that have been reported so far, or nil.
	Usage() *event.Usage
	// Response returns the calls and the state of a reply that has ended.
	Response() (agent.Response, error)
}

// Done is the data of the event with which chat servers end a stream. It is no JSON.
const Done = "[DONE]"

// Phase says how far a [Reply] has come.
type Phase int

const (
	// Partial means that the reply is not whole yet.
	Partial Phase = iota
	// Finished means that the model has stopped, and that only token counts may follow.
	Finished
	// Closed means that nothing follows.
	Closed
)

// stream sends body and gives the events to reply. It returns nil only if the reply came to its own end.
func (c *Client) stream(ctx context.Context, body Body, stream agent.Stream, reply Reply) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	response, err := c.post(ctx, body)
	if err != nil {
		return err
	}
	defer func() { _ = response.Close() }()

	source := bufio.NewReaderSize(signsOfLife{response, stream}, readBytes)
	if err := expectEvents(source); err != nil {
		return err
	}
	if err := readReply(source, reply, cancel); err != nil {
		return err
	}
	defer time.AfterFunc(drainTimeout, cancel).Stop()
	_, _ = io.Copy(io.Discard, source)
	return nil
}

// post sends the body of a model call, and returns that of a successful response.
func (c *Client) post(ctx context.Context, body Body) (io.ReadCloser, error) {
	request, err := c.newRequest(ctx, http.MethodPost, c.api.Path)
	if err != nil {
		return nil, err
	}
	release, err := body.attach(request)
	if err != nil {
		return nil, misconfigured("cannot encode the request to the model: " + c.secrets.Explain(err))
	}
	defer release()
	return c.send(request)
}

// signsOfLife tells a stream whenever bytes arrive, whether they are events, pings or comments.
type signsOfLife struct {
	source io.Reader
	stream agent.Stream
}

func (s signsOfLife) Read(buffer []byte) (int, error) {
	n, err := s.source.Read(buffer)
	if n > 0 {
		s.stream.KeepAlive()
	}
	return n, err
}

// expectEvents refuses a successful response that is no event stream. It goes
// by the first byte, because servers label their streams with all kinds of types.
func expectEvents(source *bufio.Reader) error {
	first, _ := source.Peek(1) // the next read meets the same end of input
	switch string(first) {
	case "<":
		return Permanent("the model endpoint answered with a web page: %s", checkURL)
	case "{", "[":
		document, _ := io.ReadAll(io.LimitReader(source, maxErrorBytes))
		if failure := eventFailure(document); failure != nil {
			return failure
		}
		return Permanent("the model endpoint answered with one JSON document, and Refold needs a stream: %s", checkURL)
	}
	return nil
}

// readReply reads until the reply is closed or the stream ends. It calls hangUp if token counts keep it waiting.
func readReply(source *bufio.Reader, reply Reply, hangUp func()) error {
	finished := false
	var surrogates surrogateJoiner
	for event, err := range events(source) {
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
			return Permanent("the model's stream exceeds %d MiB", maxResponseBytes>>20)
		}
		if err != nil {
			break
		}
		if string(event) == Done {
			phase, _ := reply.Add(event) // Only the chat API knows this event.
			finished = finished || phase != Partial
			break
		}
		if failure := eventFailure(event); failure != nil {
			return failure
		}
		phase, err := reply.Add(surrogates.mend(event))
		switch {
		case isModelError(err):
			return err
		case err != nil && !finished:
			return Transient("the model's stream held a malformed event")
		case phase == Closed:
			return nil
		case phase == Finished && !finished:
			finished = true
			defer time.AfterFunc(usageTimeout, hangUp).Stop()
		}
	}
	if !finished {
		return Transient("the model's stream ended before its answer did")
	}
	return nil
}

package chat

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"

	openai "github.com/sashabaranov/go-openai"

	"github.com/refold/refold/eventlog/event"
)

// request is a model call. Its messages are kept apart and encoded one at a
// time, since the library would hold several copies of a long context at once.
type request struct {
	openai.ChatCompletionRequest
	messages iter.Seq[openai.ChatCompletionMessage]
	sampling *event.Generation // the library cannot send a temperature of zero
}

// complete replaces the body that the library made with one that has the messages and the sampling options too.
func (r *request) complete(out *http.Request) error {
	var members map[string]json.RawMessage
	if err := json.NewDecoder(out.Body).Decode(&members); err != nil {
		return err
	}
	delete(members, "messages")
	if g := r.sampling; g != nil {
		for name, value := range map[string]*float64{"temperature": g.Temperature, "top_p": g.TopP} {
			if value != nil {
				members[name], _ = json.Marshal(value)
			}
		}
	}
	head, err := json.Marshal(members)
	if err != nil {
		return err
	}
	// Measured first, because some servers refuse a body of unknown length.
	var size counter
	if err := r.write(&size, head); err != nil {
		return err
	}
	out.ContentLength = int64(size)
	out.GetBody = func() (io.ReadCloser, error) {
		body, w := io.Pipe()
		// net/http does not close the body that it readied for a redirect which is then refused.
		context.AfterFunc(out.Context(), func() { _ = body.Close() })
		go func() { w.CloseWithError(r.write(w, head)) }()
		return body, nil
	}
	out.Body, _ = out.GetBody()
	return nil
}

func (r *request) write(to io.Writer, head []byte) error {
	w := bufio.NewWriter(to)
	_, _ = w.Write(head[:len(head)-1])
	encoder, separator := json.NewEncoder(w), `,"messages":[`
	for message := range r.messages {
		_, _ = w.WriteString(separator)
		if err := encoder.Encode(message); err != nil {
			return err
		}
		separator = ","
	}
	_, _ = w.WriteString("]}")
	return w.Flush()
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

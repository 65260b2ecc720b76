package endpoint

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

// Body is the JSON object that a model call sends. Its conversation is kept
// apart and encoded a message at a time, so that a long one is never copied whole.
type Body struct {
	// Settings encodes as an object with every other member, of which there is at least one.
	Settings any
	// Member names the conversation in that object.
	Member   string
	Messages []any
}

func (b Body) write(to io.Writer) error {
	settings, err := json.Marshal(b.Settings)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(to) // it keeps a write's error until Flush
	fmt.Fprintf(w, "%s,%q:[", settings[:len(settings)-1], b.Member)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	for i, message := range b.Messages {
		if i > 0 {
			fmt.Fprint(w, ",")
		}
		if err := encoder.Encode(message); err != nil {
			return err
		}
	}
	fmt.Fprint(w, "]}")
	return w.Flush()
}

// encodesAs reports whether a server would receive the same bytes from b as from other.
func (b Body) encodesAs(other Body) bool {
	mine, theirs := sha256.New(), sha256.New()
	err := errors.Join(b.write(mine), other.write(theirs))
	return err == nil && bytes.Equal(mine.Sum(nil), theirs.Sum(nil))
}

type byteCounter int64

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

// attach makes b the request's body. It is measured first, because some servers refuse a body of unknown length.
func (b Body) attach(request *http.Request) error {
	var size byteCounter
	if err := b.write(&size); err != nil {
		return err
	}
	open := func() io.ReadCloser {
		reader, writer := io.Pipe()
		// net/http does not close the body that it readied for a redirect which is then refused.
		context.AfterFunc(request.Context(), func() { _ = reader.Close() })
		go func() { writer.CloseWithError(b.write(writer)) }()
		return reader
	}
	request.Header.Set("Content-Type", "application/json")
	request.ContentLength = int64(size)
	request.Body = open()
	request.GetBody = func() (io.ReadCloser, error) { return open(), nil }
	return nil
}

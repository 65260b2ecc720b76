package endpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
)

// Body is the JSON object that a model call sends. Its conversation is kept apart
// and encoded a message at a time, so that no buffer has to grow to a long one's size.
type Body struct {
	// Settings encodes as an object with every other member, of which there is at least one.
	Settings any
	// Member names the conversation in that object.
	Member   string
	Messages []any
}

// encodedBody is the bytes of a [Body], in pieces.
type encodedBody struct {
	pieces net.Buffers
	size   int
}

// maxPieceBytes bounds the room that an [encodedBody] leaves unused.
const maxPieceBytes = 64 << 10

func (e *encodedBody) Write(p []byte) (int, error) {
	last := len(e.pieces) - 1
	if last < 0 || cap(e.pieces[last])-len(e.pieces[last]) < len(p) {
		e.pieces = append(e.pieces, make([]byte, 0, max(len(p), min(e.size, maxPieceBytes))))
		last++
	}
	e.pieces[last] = append(e.pieces[last], p...)
	e.size += len(p)
	return len(p), nil
}

func (b Body) encode() (*encodedBody, error) {
	settings, err := json.Marshal(b.Settings)
	if err != nil {
		return nil, err
	}
	encoded := &encodedBody{}
	fmt.Fprintf(encoded, "%s,%q:[", settings[:len(settings)-1], b.Member)
	encoder := json.NewEncoder(encoded)
	encoder.SetEscapeHTML(false)
	for i, message := range b.Messages {
		if i > 0 {
			fmt.Fprint(encoded, ",")
		}
		if err := encoder.Encode(message); err != nil {
			return nil, err
		}
	}
	fmt.Fprint(encoded, "]}")
	return encoded, nil
}

// encodesAs reports whether a server would receive the same bytes from b as from other.
func (b Body) encodesAs(other Body) bool {
	mine, myErr := b.encode()
	theirs, theirErr := other.encode()
	return myErr == nil && theirErr == nil && slices.EqualFunc(mine.pieces, theirs.pieces, bytes.Equal)
}

// attach makes b the request's body, with its length, since some servers refuse a body without one.
// The request outlives its sending by as long as the reply streams, so release lets go of the bytes.
func (b Body) attach(request *http.Request) (release func(), err error) {
	encoded, err := b.encode()
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.ContentLength = int64(encoded.size)

	var held atomic.Pointer[encodedBody]
	held.Store(encoded)
	request.GetBody = func() (io.ReadCloser, error) {
		body := held.Load()
		if body == nil {
			return nil, http.ErrBodyReadAfterClose
		}
		return io.NopCloser(new(slices.Clone(body.pieces))), nil // It drops each piece that has been read.
	}
	request.Body, err = request.GetBody()
	return func() { held.Store(nil) }, err
}

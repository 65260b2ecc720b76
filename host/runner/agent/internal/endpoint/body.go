package endpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"
)

// Body is the JSON object that a model call sends. Its conversation is kept apart
// and encoded a message at a time, so that no buffer has to grow to a long one's size.
type Body struct {
	// Settings encodes as an object with every other member, of which there is at least one.
	Settings any
	// Member names the conversation in that object.
	Member   string
	Messages List
}

// encodedBody is the bytes of a [Body], in pieces. It can be read once.
type encodedBody struct {
	pieces  [][]byte
	read    int           // of the first piece
	encoder *json.Encoder // writes to this body
}

// The size of a piece, unless one value needs more. Each is twice the last, up to 64 KiB.
const (
	minPieceBytes     = 1 << 10
	maxPieceDoublings = 6
	maxPieceBytes     = minPieceBytes << maxPieceDoublings
)

// fullPieces has the pieces of maxPieceBytes that have been sent. A long conversation would otherwise be garbage at each step.
var fullPieces = sync.Pool{New: func() any { return new([maxPieceBytes]byte) }}

func newPiece(size int) []byte {
	if size == maxPieceBytes {
		return fullPieces.Get().(*[maxPieceBytes]byte)[:0]
	}
	return make([]byte, 0, size)
}

func (b Body) encode() (*encodedBody, error) {
	settings, err := json.Marshal(b.Settings)
	if err != nil {
		return nil, err
	}
	e := &encodedBody{}
	e.encoder = json.NewEncoder(e)
	e.encoder.SetEscapeHTML(false)
	e.addText(fmt.Sprintf("%s,%q:", settings[:len(settings)-1], b.Member))
	err = e.addValue(b.Messages)
	e.addText("}")
	return e, err
}

func (e *encodedBody) addValue(value any) error {
	switch value := value.(type) {
	case Verbatim:
		e.addText(string(value))
		return nil
	case string:
		e.addString(value)
		return nil
	case List:
		return e.addList(value)
	case Members:
		return e.addMembers(value)
	}
	return e.encoder.Encode(value)
}

func (e *encodedBody) addList(list List) error {
	e.addText("[")
	for i, element := range list {
		if i > 0 {
			e.addText(",")
		}
		if err := e.addValue(element); err != nil {
			return err
		}
	}
	e.addText("]")
	return nil
}

func (e *encodedBody) addMembers(members Members) error {
	e.addText("{")
	for i, member := range members {
		if i > 0 {
			e.addText(",")
		}
		e.addString(member.Name)
		e.addText(":")
		if err := e.addValue(member.Value); err != nil {
			return err
		}
	}
	e.addText("}")
	return nil
}

func (e *encodedBody) addText(text string) {
	piece := e.pieceWithRoom(len(text))
	*piece = append(*piece, text...)
}

func (e *encodedBody) addString(text string) {
	piece := e.pieceWithRoom(len(text) + len(`""`))
	*piece, _ = jsontext.AppendQuote(*piece, text) // It replaces what is not UTF-8, as the encoder does.
}

// Write takes one value from the encoder, less the line break that follows it.
func (e *encodedBody) Write(value []byte) (int, error) {
	piece := e.pieceWithRoom(len(value))
	*piece = append(*piece, bytes.TrimSuffix(value, []byte("\n"))...)
	return len(value), nil
}

func (e *encodedBody) pieceWithRoom(room int) *[]byte {
	last := len(e.pieces) - 1
	if last < 0 || cap(e.pieces[last])-len(e.pieces[last]) < room {
		usual := minPieceBytes << min(len(e.pieces), maxPieceDoublings)
		e.pieces = append(e.pieces, newPiece(max(room, usual)))
		last++
	}
	return &e.pieces[last]
}

// Read lets go of each piece as soon as it has been read.
func (e *encodedBody) Read(buffer []byte) (n int, err error) {
	for n < len(buffer) && len(e.pieces) > 0 {
		piece := e.pieces[0]
		copied := copy(buffer[n:], piece[e.read:])
		n, e.read = n+copied, e.read+copied
		if e.read < len(piece) {
			break
		}
		if cap(piece) == maxPieceBytes {
			fullPieces.Put((*[maxPieceBytes]byte)(piece[:maxPieceBytes]))
		}
		e.pieces[0] = nil
		e.pieces, e.read = e.pieces[1:], 0
	}
	if len(e.pieces) == 0 {
		return n, io.EOF
	}
	return n, nil
}

// encodesAs reports whether a server would receive the same bytes from b as from other.
func (b Body) encodesAs(other Body) bool {
	mine, myErr := b.encode()
	theirs, theirErr := other.encode()
	return myErr == nil && theirErr == nil && slices.EqualFunc(mine.pieces, theirs.pieces, bytes.Equal)
}

// attach makes b the request's body, with its length, since some servers refuse a body without one.
// The request outlives its sending by as long as the reply streams, so release lets go of b,
// which is kept until then in case the request must be sent again.
func (b Body) attach(request *http.Request) (release func(), err error) {
	encoded, err := b.encode()
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	for _, piece := range encoded.pieces {
		request.ContentLength += int64(len(piece))
	}

	request.Body = io.NopCloser(encoded)

	var held atomic.Pointer[Body]
	held.Store(new(b))
	request.GetBody = func() (io.ReadCloser, error) {
		body := held.Load()
		if body == nil {
			return nil, http.ErrBodyReadAfterClose
		}
		again, err := body.encode()
		return io.NopCloser(again), err
	}
	return func() { held.Store(nil) }, nil
}

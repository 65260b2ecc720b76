package chat

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// framedWriter puts a Content-Length header before each message, which the SDK writes in one piece.
type framedWriter struct{ io.WriteCloser }

func (w framedWriter) Write(message []byte) (int, error) {
	if _, err := fmt.Fprintf(w.WriteCloser, "Content-Length: %d\r\n\r\n%s", len(message), message); err != nil {
		return 0, err
	}
	return len(message), nil
}

// framedReader turns messages with Content-Length headers into the lines that the SDK reads.
type framedReader struct {
	source  *bufio.Reader
	message io.Reader
}

func newFramedReader(source io.Reader) io.Reader {
	return &framedReader{bufio.NewReader(source), strings.NewReader("")}
}

func (r *framedReader) Read(p []byte) (int, error) {
	for {
		if n, err := r.message.Read(p); n > 0 || !errors.Is(err, io.EOF) {
			return n, err
		}
		length, err := r.readHeaders()
		if err != nil {
			return 0, err
		}
		r.message = io.MultiReader(io.LimitReader(r.source, length), strings.NewReader("\n"))
	}
}

func (r *framedReader) readHeaders() (length int64, err error) {
	for {
		line, err := r.source.ReadSlice('\n') // fails on a line longer than the buffer
		if err != nil {
			return 0, err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		switch {
		case name == "" && length > 0:
			return length, nil
		case strings.EqualFold(name, "Content-Length"):
			if length, err = strconv.ParseInt(strings.TrimSpace(value), 10, 64); err != nil {
				return 0, errors.New("a Content-Length header is not a number")
			}
		}
	}
}

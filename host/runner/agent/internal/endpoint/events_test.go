package endpoint

import (
	"bufio"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func readEvents(source io.Reader) (all []string, err error) {
	for event, err := range events(bufio.NewReaderSize(source, readBytes)) {
		if err != nil {
			return all, err
		}
		all = append(all, string(event))
	}
	return all, nil
}

func TestEventsAreTheSameHoweverLinesEndAndBytesArrive(t *testing.T) {
	long := `"` + strings.Repeat("x", 3*readBytes) + `"`
	const stream = "\uFEFFdata: 1\n\n: a comment\nevent: ping\n\n\nid: 7\ndata:[2,\ndata:3]\n\ndata:\n\ndata: {}\ndata: []\n\ndata: "
	want := []string{"1", "[2,\n3]", "{}", "[]", long}
	for _, lineEnd := range []string{"\n", "\r", "\r\n"} {
		text := strings.ReplaceAll(stream, "\n", lineEnd) + long
		for _, source := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got, err := readEvents(source); err != nil || !slices.Equal(got, want) {
				t.Errorf("with lines that end in %q: got %.20q, %v", lineEnd, got, err)
			}
		}
	}
}

func TestAnEventThatAFailureCutsShortIsNotYielded(t *testing.T) {
	broken := errors.New("broken")
	got, err := readEvents(io.MultiReader(strings.NewReader("data: 1\n\ndata: 2\n"), iotest.ErrReader(broken)))
	if !errors.Is(err, broken) || !slices.Equal(got, []string{"1"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

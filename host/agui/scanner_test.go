package agui

import (
	"bytes"
	"encoding/json"
	"io"
	"testing"
	"testing/iotest"
)

// The scanner must find the end of each value where encoding/json does, however the text is cut into reads.
func FuzzScanner(f *testing.F) {
	for _, seed := range []string{`[]`, `["a\\", "\"", {"b":["}"]}, -1e3, null]`, "\uFEFF [ true ,{ } ]", `["\\\"\\\\"]`, `[1 2]`, `[[`} {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, text []byte, extraBuffer uint8) {
		var want []json.RawMessage
		isArray := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &want) == nil && bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) < 32
		for _, in := range []io.Reader{bytes.NewReader(text), iotest.OneByteReader(bytes.NewReader(text))} {
			s, found := newScanner(in, make([]byte, 3+int(extraBuffer))), 0
			err := s.start()
			if err == nil {
				err = s.each(jsonArray, "the text", func() error {
					var value bytes.Buffer
					err := s.copyValue(&value)
					if isArray && (found >= len(want) || !bytes.Equal(value.Bytes(), want[found])) {
						t.Fatalf("value %d of %q is read as %q", found, text, &value)
					}
					found++
					return err
				})
			}
			if isArray && want != nil && (err != nil || found != len(want) || s.end() != nil) {
				t.Fatalf("%d values of %q were read: %v", found, text, err)
			}
		}
	})
}

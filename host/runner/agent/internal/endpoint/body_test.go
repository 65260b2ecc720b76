package endpoint

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
)

func TestALongBodyIsTheSameWhenSentAgainAfterItsPiecesWereReused(t *testing.T) {
	attached := func(letter string) (*http.Request, []byte) {
		messages := List{strings.Repeat(letter, 2*maxPieceBytes)}
		for range 100 {
			messages = append(messages, strings.Repeat(letter, 5000))
		}
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		if _, err := (Body{Settings: map[string]int{"a": 1}, Member: "b", Messages: messages}).attach(request); err != nil {
			t.Fatal(err)
		}
		want, _ := json.Marshal(map[string]any{"a": 1, "b": messages})
		return request, want
	}
	expect := func(body io.Reader, want []byte) {
		t.Helper()
		if err := iotest.TestReader(body, want); err != nil {
			t.Errorf("%.200v", err)
		}
	}
	first, wantFirst := attached("x")
	expect(first.Body, wantFirst)
	second, wantSecond := attached("y")
	again, err := first.GetBody()
	if err != nil {
		t.Fatal(err)
	}
	expect(again, wantFirst)
	expect(second.Body, wantSecond)
}

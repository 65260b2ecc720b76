package agui

import (
	"encoding/json"
	"testing"

	"github.com/refold/refold/host"
)

func TestTextIsEncodedAsAnyOtherEventIs(t *testing.T) {
	first, second := host.NewID(), host.NewID()
	var encoder eventEncoder
	for _, message := range []openMessage{{first, false}, {first, true}, {second, true}, {first, false}} {
		for _, text := range []string{"word", "a\r\n\"b\"\\\x00", "<é\u2028😀>&"} {
			e := message.content(text)
			want, _ := json.Marshal(e)
			if got, err := encoder.frame(noID, &e); err != nil || string(got) != "data: "+string(want)+"\n\n" {
				t.Errorf("got %q, %v; want the data %q", got, err, want)
			}
		}
	}
}

package codec_test

import (
	"testing"

	"github.com/refold/refold/eventlog/codec"
)

func TestUnexportedFieldsAreNotStored(t *testing.T) {
	type state struct {
		Kept    int `json:"kept"`
		scratch int
	}
	var got state
	if err := codec.Unmarshal(codec.Marshal(&state{1, 2}), &got); err != nil || got != (state{Kept: 1}) {
		t.Fatalf("got %+v, %v; want only the exported field", got, err)
	}
}

package codec_test

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/refold/refold/eventlog/codec"
)

type part struct {
	Name string `json:"name"`
}

type sample struct {
	Text    string   `json:"text"`
	Number  int64    `json:"number"`
	Small   uint8    `json:"small"`
	Flag    bool     `json:"flag"`
	Ratio   *float64 `json:"ratio"`
	ID      [4]byte  `json:"id"`
	Data    []byte   `json:"data"`
	Parts   []part   `json:"parts"`
	Skipped string   `json:"-"`
}

func TestRoundTrip(t *testing.T) {
	for _, want := range []sample{{}, {"héllo", -7, 200, true, new(0.0), [4]byte{1, 2, 3, 4}, []byte{0}, []part{{"a"}, {}}, ""}} {
		var got sample
		if err := codec.Unmarshal(codec.Marshal(&want), &got); err != nil || !cmp.Equal(got, want) {
			t.Errorf("got %v:\n%s", err, cmp.Diff(want, got))
		}
	}
}

func TestWritesPlainMsgpackWithoutZeroFields(t *testing.T) {
	var got map[string]string
	err := msgpack.Unmarshal(codec.Marshal(&sample{Text: "only", Parts: []part{}, Skipped: "never"}), &got)
	if want := map[string]string{"text": "only"}; err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %v (%v), want %v", got, err, want)
	}
}

func TestReadsKeysInAnyOrderAndSkipsUnknownOnes(t *testing.T) {
	data, err := msgpack.Marshal(struct {
		Flag  bool                `msgpack:"flag"`
		Later map[string][]string `msgpack:"later"`
		Text  string              `msgpack:"text"`
	}{true, map[string][]string{"a": {"b", "c"}}, "kept"})
	var got sample
	if err == nil {
		err = codec.Unmarshal(data, &got)
	}
	if want := (sample{Text: "kept", Flag: true}); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
}

func field(key string, value ...byte) []byte {
	return append(append([]byte{0x81, 0xa0 + byte(len(key))}, key...), value...)
}

func TestTrustsNoDeclaredLength(t *testing.T) {
	for _, key := range []string{"text", "data", "parts", "id", "unknown"} {
		for _, code := range []byte{0xc6, 0xc9, 0xdb, 0xdd, 0xdf} {
			if err := codec.Unmarshal(field(key, code, 0xff, 0xff, 0xff, 0xff, 1), new(sample)); err == nil {
				t.Errorf("%s declared with code %x and 4 GiB was accepted", key, code)
			}
		}
	}
}

func TestSkipsAnyDepthWithoutRecursing(t *testing.T) {
	deep := append(bytes.Repeat([]byte{0x91}, 5_000_000), 0)
	if err := codec.Unmarshal(field("unknown", deep...), new(sample)); err != nil {
		t.Error(err)
	}
}

func TestRefusesWhatDoesNotFit(t *testing.T) {
	whole := codec.Marshal(&sample{Text: "text", Parts: []part{{"a"}}})
	bad := [][]byte{field("small", 0xcd, 1, 0), field("id", 0xc4, 1, 9), field("flag", 0xa0), append(bytes.Clone(whole), 0)}
	for n := range whole {
		bad = append(bad, whole[:n])
	}
	for _, data := range bad {
		if err := codec.Unmarshal(data, new(sample)); err == nil {
			t.Errorf("% x was accepted", data)
		}
	}
}

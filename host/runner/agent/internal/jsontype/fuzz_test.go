package jsontype

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
)

type fuzzedArguments struct {
	ID     uuid.UUID         `json:"id,omitzero"`
	When   *time.Time        `json:"when,omitempty"`
	Count  int8              `json:"count,omitempty"`
	Quoted uint64            `json:"quoted,string,omitempty"`
	Sum    json.Number       `json:"sum,omitempty"`
	Ratio  float32           `json:"ratio,omitempty"`
	Data   []byte            `json:"data,omitempty"`
	ByYear map[int][2]string `json:"byYear,omitempty"`
	Parts  []fuzzedArguments `json:"parts,omitempty"`
}

// Whatever is accepted must be the value that encoding/json reads.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		`{}`, `{"id":"0198f0aa-1111-7000-8000-0000000000aa","when":"2026-01-02T03:04:05Z","count":1.2e1,"quoted":"7"}`,
		`{"sum":0.10,"ratio":1e39,"data":"AQI="}`, `{"byYear":{"2026":["a","\ud800"]},"parts":[{"parts":[{"count":128}]}]}`,
		`{"byYear":{" 2026":["a","b"]}}`, `{"byYear":{"2e1":["a","b"]}}`, `{"quoted":"7.0"}`,
	} {
		f.Add([]byte(seed))
	}
	arguments, err := ForObject[fuzzedArguments]()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		got, err := arguments.Read(text)
		if err != nil {
			return
		}
		var want fuzzedArguments
		respelled, err := arguments.Respell(text)
		if err != nil || json.Unmarshal(respelled, &want) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s is read as %+v, and by encoding/json as %+v (%v)", text, got, want, err)
		}
	})
}

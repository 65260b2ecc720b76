package endpoint

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host/runner/agent"
	mock "github.com/refold/refold/host/runner/agent/internal/endpointtest"
)

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	in := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for header, want := range map[string]time.Duration{
		"2": 2 * time.Second, "0.5": time.Second / 2, "99999999999999999999": 24 * time.Hour,
		in(9 * time.Second): 9 * time.Second, in(-time.Hour): 0,
		"": 0, "-1": 0, "NaN": 0, "soon": 0,
	} {
		if got := headerDelay(http.Header{"Retry-After": {header}}, now); got != want {
			t.Errorf("Retry-After: %q gave %v, want %v", header, got, want)
		}
	}
}

func TestObjectSchema(t *testing.T) {
	const exact = `{"type": "object", "properties": {"z": {"maximum": 9007199254740993}, "a": {"anyOf": []}}}`
	mock.Equal(t, string(ObjectSchema([]byte(exact))), exact)
	for _, bare := range []string{``, `null`, `true`, `{}`, `{"type":"object"}`} {
		mock.Equal(t, string(ObjectSchema([]byte(bare))), `{"properties":{},"type":"object"}`)
	}

	const alternatives = `{"description":"Finds.","$defs":{"B":{"properties":{"by":{"const":"b"},"n":{"type":"integer"}},"anyOf":[{"$ref":"#/$defs/B"}]}},
		"oneOf":[{"properties":{"by":{"const":"a"}},"required":["by"]},{"$ref":"#/$defs/B"},{"$ref":"elsewhere"},true]}`
	flat := objectOf(ObjectSchema([]byte(alternatives)))
	mock.Equal(t, string(flat["properties"]), `{"by":{"anyOf":[{"const":"a"},{"const":"b"}]},"n":{"type":"integer"}}`)
	mock.Equal(t, flat["oneOf"], nil)
	mock.Equal(t, flat.Text("type"), "object")
	mock.Contains(t, flat.Text("description"), "Finds.", `"oneOf"`, `"required":["by"]`)
}

func TestARepairKeepsWhatIsPlainAndSurvivesAnySchema(t *testing.T) {
	repaired := func(schema string) string { return string(aliases{}.repair([]byte(schema), maxSchemaDepth)) }
	for _, plain := range []string{
		`{"properties": {"z": {"maximum": 9007199254740993}, "type": {"const": {"type": ["a", "b"]}}}, "required": ["z"]}`,
		`true`, `null`, `{"type":[]}`, `{"properties":7,"required":true,"anyOf":[1,null]}`,
	} {
		mock.Equal(t, repaired(plain), plain)
	}
	mock.Equal(t, repaired(`{"type":["null","array","string"],"items":{"type":["null"]}}`),
		`{"anyOf":[{"items":{"type":"null"},"type":"array"},{"type":"string"}]}`)
	deep := strings.Repeat(`{"items":`, 5000) + `{}` + strings.Repeat(`}`, 5000)
	mock.Equal(t, repaired(deep), deep)
}

// transport answers without a network, so that tests can run on a fake clock.
type transport func(*http.Request) (*http.Response, error)

func (f transport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func clientWith(f transport) *Client {
	return New(API{Header: func(string) http.Header { return http.Header{} }}, Config{URL: "http://localhost/v1", Transport: f})
}

type finishedReply struct{}

func (finishedReply) Add([]byte) (Phase, error)         { return Finished, nil }
func (finishedReply) Usage() *event.Usage               { return nil }
func (finishedReply) Response() (agent.Response, error) { return agent.Response{}, nil }

func TestAFinishedReplyWaitsFiveSecondsForItsUsage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clientWith(func(r *http.Request) (*http.Response, error) {
			reader, writer := io.Pipe()
			go func() {
				_, _ = io.WriteString(writer, "data: {}\n\n")
				<-r.Context().Done()
				writer.CloseWithError(r.Context().Err())
			}()
			return &http.Response{StatusCode: http.StatusOK, Body: reader}, nil
		})
		began := time.Now()
		encode := func(*agent.Request, Quirks) Body {
			return Body{Settings: json.RawMessage(`{"a":1}`), Member: "messages"}
		}
		_, err := c.Call(t.Context(), &agent.Request{}, &mock.Reply{}, encode, finishedReply{})
		mock.Equal(t, err, nil)
		mock.Equal(t, time.Since(began), usageTimeout)
	})
}

func TestASilentServerDelaysOneLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := true
		c := clientWith(func(r *http.Request) (*http.Response, error) {
			if silent {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"data":[{"id":"m","max_model_len":9}]}`))}, nil
		})
		began := time.Now()
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		mock.Equal(t, c.ContextWindow(cancelled, "m"), 0)
		mock.Equal(t, time.Since(began), 0)
		for range 3 {
			mock.Equal(t, c.ContextWindow(t.Context(), "m"), 0)
		}
		mock.Equal(t, time.Since(began), lookupTimeout)

		silent = false
		time.Sleep(noAnswerLifetime)
		mock.Equal(t, c.ContextWindow(t.Context(), "m"), 9)

		// An answer outlasts a later silence.
		silent = true
		time.Sleep(limitsLifetime)
		mock.Equal(t, c.ContextWindow(t.Context(), "m"), 9)
	})
}

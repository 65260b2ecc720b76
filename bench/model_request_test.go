//go:build linux

package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/anthropic"
	"github.com/refold/refold/host/runner/agent/openai"
)

// A context of 200,000 tokens, at four bytes each: every step thinks, calls a tool and gets its result.
const (
	largeContextSteps = 200
	thoughtBytes      = 1000
	resultBytes       = 3000
)

// modelAPI is how one API streams the two replies that the benchmark needs.
type modelAPI struct {
	name         string
	model        func(openai.Config) agent.Model
	call, answer []string // In a call, THOUGHT stands for the reasoning and CALL for its id.
}

var modelAPIs = []modelAPI{{
	name: "chat", model: openai.Chat,
	call: []string{`{"choices":[{"finish_reason":"tool_calls","delta":{"reasoning_content":THOUGHT,` +
		`"tool_calls":[{"id":CALL,"function":{"name":"read0","arguments":"{\"path\":\"a.go\"}"}}]}}]}`},
	answer: []string{`{"choices":[{"finish_reason":"stop","delta":{"content":"done"}}]}`},
}, {
	name: "responses", model: openai.Responses,
	call: []string{`{"type":"response.completed","response":{"output":[{"type":"reasoning","id":"rs","summary":[],"encrypted_content":THOUGHT},` +
		`{"type":"function_call","id":"fc","call_id":CALL,"name":"read0","arguments":"{\"path\":\"a.go\"}"}]}}`},
	answer: []string{`{"type":"response.completed","response":{"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"done"}]}]}}`},
}, {
	name: "anthropic", model: func(cfg openai.Config) agent.Model { return anthropic.Messages(anthropic.Config(cfg)) },
	call: []string{
		`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":THOUGHT,"signature":"c2lnbmVk"}}`,
		`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":CALL,"name":"read0","input":{"path":"a.go"}}}`,
		`{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`, `{"type":"message_stop"}`,
	},
	answer: []string{
		`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":"done"}}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`, `{"type":"message_stop"}`,
	},
}}

func threadCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // It fails only for an unknown clock.
	return time.Duration(used.Nano())
}

// timedRequests is a runner and its model's transport. It counts the CPU time from the start of each step to its request's last byte.
type timedRequests struct {
	host.Runner
	api    modelAPI
	socket net.Conn // whose other end is read by another thread
	// repeat, if set, takes a step many times over, so that the context stays the same.
	repeat func(take func() (host.Reply, error)) error

	calls       int
	began, used time.Duration
	largest     []byte // the first request with the whole context
}

func (t *timedRequests) Step(ctx context.Context, step *host.Step) (host.Reply, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	take := func() (host.Reply, error) {
		t.began = threadCPU()
		return t.Runner.Step(ctx, step)
	}
	if t.repeat != nil {
		return host.Reply{}, t.repeat(take)
	}
	return take()
}

func (t *timedRequests) RoundTrip(request *http.Request) (response *http.Response, err error) {
	if request.Method != http.MethodPost {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
	}
	if t.calls == largeContextSteps {
		t.largest, err = io.ReadAll(request.Body)
	} else {
		err = request.Write(t.socket)
	}
	t.used += threadCPU() - t.began

	events := t.api.answer
	if t.calls++; t.calls <= largeContextSteps {
		events = t.api.call
	}
	fill := strings.NewReplacer("THOUGHT", fmt.Sprintf("%q", prose(thoughtBytes)), "CALL", fmt.Sprintf(`"call_%d"`, t.calls))
	body := fill.Replace("data: " + strings.Join(events, "\n\ndata: ") + "\n\n")
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, err
}

// asStructs returns a decoded document with a struct in the place of each map, which is how a program would hold a request.
func asStructs(value any) any {
	switch value := value.(type) {
	case []any:
		for i, element := range value {
			value[i] = asStructs(element)
		}
	case map[string]any:
		var fields []reflect.StructField
		var members []reflect.Value
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if member := reflect.ValueOf(asStructs(value[key])); member.IsValid() {
				tag := reflect.StructTag(fmt.Sprintf("json:%q", key))
				fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", len(fields)), Type: member.Type(), Tag: tag})
				members = append(members, member)
			}
		}
		object := reflect.New(reflect.StructOf(fields)).Elem()
		for i, member := range members {
			object.Field(i).Set(member)
		}
		return object.Interface()
	}
	return value
}

// BenchmarkLargeRequest compares the CPU time of making a request and writing it to a socket with that of one json.Marshal of it.
func BenchmarkLargeRequest(b *testing.B) {
	for _, api := range modelAPIs {
		b.Run(api.name, func(b *testing.B) {
			timed := &timedRequests{api: api, socket: drainedSocket(b)}
			turn := largeSession(b, timed)
			var request any
			check(b, json.Unmarshal(timed.largest, &request))
			request = asStructs(request)

			var encoding time.Duration
			timed.used = 0
			timed.repeat = func(take func() (host.Reply, error)) error {
				for range b.N {
					_, stepErr := take()
					began := threadCPU()
					_, err := json.Marshal(request)
					encoding += threadCPU() - began
					if err := errors.Join(stepErr, err); err != nil {
						return err
					}
				}
				return nil
			}
			b.ResetTimer()
			turn()
			b.ReportMetric(float64(len(timed.largest))/1000, "kB/request")
			b.ReportMetric(float64(timed.used.Microseconds())/float64(b.N), "cpu-µs/request")
			b.ReportMetric(float64(timed.used)/float64(encoding), "x-marshal")
		})
	}
}

// drainedSocket returns a loopback connection whose other end reads all that it is sent.
func drainedSocket(b *testing.B) net.Conn {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	check(b, err)
	defer listener.Close()
	socket, err := new(net.Dialer).DialContext(b.Context(), "tcp", listener.Addr().String())
	check(b, err)
	b.Cleanup(func() { check(b, socket.Close()) })
	otherEnd, err := listener.Accept()
	check(b, err)
	go func() {
		defer otherEnd.Close()
		_, _ = io.Copy(io.Discard, otherEnd)
	}()
	return socket
}

// largeSession grows a session with twenty tools to its full context, and returns a function that runs one more short turn.
func largeSession(b *testing.B, timed *timedRequests) (turn func()) {
	type arguments struct {
		Path string `json:"path"`
	}
	assistant := agent.Agent{Model: timed.api.model(openai.Config{URL: "http://localhost/v1", Model: "large", Transport: timed})}
	for i := range 20 {
		read := func(context.Context, arguments) (string, error) { return prose(resultBytes), nil }
		assistant.Tools = append(assistant.Tools, agent.Func(fmt.Sprint("read", i), prose(200), read))
	}
	h, err := host.New(host.Config{
		Store: ring.New(256 << 20), Approval: host.Policy{Mode: event.AllowAll},
		NewRunner: func(ctx context.Context, session host.Binding) (_ host.Runner, err error) {
			timed.Runner, err = assistant.New(ctx, session)
			return timed, err
		},
	})
	check(b, err)
	b.Cleanup(func() { check(b, h.Close(context.Background())) })
	session, err := h.Start(b.Context(), host.StartOptions{OpenOptions: host.OpenOptions{Settings: event.Settings{TurnBudget: 2 * largeContextSteps}}})
	check(b, err)
	turn = func() {
		id := host.NewID()
		_, err := session.Submit(b.Context(), id, host.StartTurn{Input: host.Input{Text: "go on"}})
		check(b, err)
		result, err := session.Await(b.Context(), id)
		check(b, err)
		if result.Error != nil {
			b.Fatal(result.Error)
		}
	}
	turn()
	return turn
}

package shop

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
)

// maxModelDelay is the longest pause in the middle of a reply.
const maxModelDelay = 5 * time.Millisecond

// ChildFailure is in the error with which the model now and then fails a child's turn, after that child's effect.
const ChildFailure = "the child's model has had enough"

// Model is a Chat Completions endpoint. It answers a prompt with a few calls for new orders. It asks once more for each order that
// gave it no result, whatever it was told: at once or in a later turn, in the same words or in others, itself or through a child.
type Model struct {
	Down    atomic.Bool  // it answers 503
	Refused atomic.Int64 // requests, while it was down
	Repeats atomic.Int64 // orders that it asked for again
}

type chatRequest struct {
	Tools    []struct{ Function chatFunction } `json:"tools"`
	Messages []chatMessage                     `json:"messages"`
}

type chatMessage struct {
	Role    string     `json:"role"`
	Content string     `json:"content"`
	Calls   []chatCall `json:"tool_calls"`
	CallID  string     `json:"tool_call_id"`
}

type chatCall struct {
	Index    int          `json:"index"`
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request chatRequest
	err := json.NewDecoder(r.Body).Decode(&request)
	switch {
	case r.URL.Path != "/chat/completions":
		http.NotFound(w, r)
	case err != nil || len(request.Messages) == 0:
		http.Error(w, "this is no chat request", http.StatusBadRequest)
	case m.Down.Load():
		m.Refused.Add(1)
		http.Error(w, "the model is down", http.StatusServiceUnavailable)
	case request.task() != nil && len(request.asked()) > 0 && rand.N(3) == 0:
		http.Error(w, ChildFailure, http.StatusBadRequest)
	default:
		streamReply(w, request.encode(m.nextWishes(&request)))
	}
}

// wish is a call for an order, which the model makes itself or has a child make.
type wish struct {
	Tool string
	Args
	delegated, succeeded bool
}

// firstNote is the wording with which an order is first asked for.
const firstNote = "as the customer asked"

func (m *Model) nextWishes(r *chatRequest) (wishes []wish) {
	asked, task := r.asked(), r.task()
	switch {
	case len(r.Tools) == 0: // It is asked for a summary.
		return nil
	case task != nil && len(asked) == 0:
		return []wish{*task}
	}
	for _, earlier := range asked {
		if isWorthRepeating(earlier, asked) && !r.tellsOfSuccess(earlier.Order) && !oneIn(4) {
			m.Repeats.Add(1)
			wishes = append(wishes, r.repeat(earlier))
		}
	}
	// None is offered while their server cannot be listed.
	tools := slices.DeleteFunc([]string{Look, Look, Put, Put, Pay, Pay, Charge, Charge, Refund, Ship, Nap}, func(tool string) bool { return r.nameOf(tool) == "" })
	if task != nil || r.hasResultsSincePrompt() || len(tools) == 0 {
		return wishes
	}
	for range rand.N(4) {
		wishes = append(wishes, wish{Tool: tools[rand.N(len(tools))], Args: Args{uuid.NewString(), firstNote}, delegated: r.mayDelegate() && oneIn(5)})
	}
	return wishes
}

func oneIn(n int) bool { return rand.N(n) == 0 }

// isWorthRepeating reports whether a call gave no result, and is the only one for its order.
func isWorthRepeating(w wish, asked []wish) bool {
	others := slices.DeleteFunc(slices.Clone(asked), func(other wish) bool { return other.Order != w.Order })
	return !w.succeeded && w.Note == firstNote && len(others) == 1 && w.Tool != Look && w.Tool != Nap
}

func (r *chatRequest) repeat(w wish) wish {
	w.delegated = r.mayDelegate() && oneIn(3)
	if oneIn(2) {
		w.Note = "once more, please"
	}
	return w
}

func (r *chatRequest) mayDelegate() bool { return r.nameOf(Delegate) != "" }

// nameOf returns the name under which a tool is offered, or "".
func (r *chatRequest) nameOf(tool string) string {
	for _, offered := range r.Tools {
		if strings.HasSuffix(offered.Function.Name, tool) {
			return offered.Function.Name
		}
	}
	return ""
}

// task returns the call that a child has been asked to make. It is nil in any other session.
func (r *chatRequest) task() *wish {
	var task wish
	i := slices.IndexFunc(r.Messages, func(message chatMessage) bool { return message.Role == "user" })
	if i < 0 || json.Unmarshal([]byte(r.Messages[i].Content), &task) != nil {
		return nil
	}
	return &task
}

// tellsOfSuccess reports whether the model has been told, after its call had ended, that an order was filled.
func (r *chatRequest) tellsOfSuccess(order string) bool {
	return slices.ContainsFunc(r.Messages, func(message chatMessage) bool {
		return strings.Contains(message.Content, order) && strings.Contains(message.Content, "it did happen, so do not repeat it")
	})
}

func (r *chatRequest) hasResultsSincePrompt() bool {
	for _, message := range slices.Backward(r.Messages) {
		if message.Role == "tool" || message.Role == "assistant" {
			return message.Role == "tool"
		}
	}
	return false
}

// asked returns the calls of the whole conversation.
func (r *chatRequest) asked() (asked []wish) {
	results := map[string]string{}
	for _, message := range r.Messages {
		results[message.CallID] = message.Content
	}
	for _, message := range r.Messages {
		for _, call := range message.Calls {
			w := decode(call.Function)
			w.succeeded = strings.HasPrefix(strings.TrimPrefix(results[call.ID], `"`), Result)
			asked = append(asked, w)
		}
	}
	return asked
}

type delegation struct {
	Prompt string `json:"prompt"`
}

// decode ignores errors, since the model wrote these arguments itself.
func decode(function chatFunction) (w wish) {
	if function.Name == Delegate {
		var args delegation
		_ = json.Unmarshal([]byte(function.Arguments), &args)
		_ = json.Unmarshal([]byte(args.Prompt), &w)
		return w
	}
	w.Tool = function.Name[strings.LastIndex(function.Name, "_")+1:]
	_ = json.Unmarshal([]byte(function.Arguments), &w.Args)
	return w
}

func (r *chatRequest) encode(wishes []wish) (calls []chatCall) {
	for i, w := range wishes {
		function := chatFunction{r.nameOf(w.Tool), marshal(w.Args)}
		if w.delegated {
			function = chatFunction{Delegate, marshal(delegation{marshal(w)})}
		}
		calls = append(calls, chatCall{Index: i, ID: uuid.NewString(), Type: "function", Function: function})
	}
	return calls
}

func marshal(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// streamReply takes no notice of errors, since its host may be killed at any time.
func streamReply(w http.ResponseWriter, calls []chatCall) {
	type object = map[string]any
	send := func(choice object) {
		_, _ = fmt.Fprintf(w, "data: %s\n\n", marshal(object{"choices": []object{choice}}))
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send(object{"delta": object{"role": "assistant", "content": Result + ", or about to be."}})
	_ = http.NewResponseController(w).Flush()
	time.Sleep(rand.N(maxModelDelay))
	if len(calls) > 0 {
		send(object{"delta": object{"tool_calls": calls}, "finish_reason": "tool_calls"})
	} else {
		send(object{"delta": object{}, "finish_reason": "stop"})
	}
	_, _ = fmt.Fprint(w, "data: [DONE]\n\n")
}

// FailNowAndThen has the model be down for a tenth of the time, until stop is closed. Some outages outlast a host's quick attempts.
func (m *Model) FailNowAndThen(stop <-chan struct{}) {
	defer m.Down.Store(false)
	for {
		outage := []time.Duration{100 * time.Millisecond, 100 * time.Millisecond, 300 * time.Millisecond, 4 * time.Second}[rand.N(4)]
		for _, spell := range []time.Duration{9 * outage, outage} {
			m.Down.Store(spell == outage)
			select {
			case <-stop:
				return
			case <-time.After(spell):
			}
		}
	}
}

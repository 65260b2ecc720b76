package agent

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
)

func TestARenderingThatIsKeptEqualsANewOne(t *testing.T) {
	result := event.Result{Call: event.Call{Tool: "a tool", Args: "["}, Status: event.Completed, Output: strings.Repeat("x", 500)}
	kinds := []event.Message{
		{Role: event.User, Text: "prompt"}, {Role: event.Engine, Text: "note"}, {Role: event.Assistant, Text: " "},
		{Role: event.Assistant, Text: "reply", State: &event.ProviderState{API: "api", Model: "first"}},
		{Role: event.Assistant, Results: []event.Result{result}},
	}
	renderings := []event.Rendering{
		{API: "api", Model: "first", ResultLimit: maxResultBytes}, {API: "api", Model: "second", ResultLimit: maxResultBytes},
		{API: "api", Model: "first", ResultLimit: minResultBytes},
	}
	random := rand.New(rand.NewPCG(3, 4))
	var cache renderCache
	var history, lastGot, lastWant []event.Message
	how := renderings[0]
	for step := range 3000 {
		shown := history
		switch random.IntN(20) {
		case 0: // A compaction replaces the list.
			history = slices.Clone(history[len(history)/2:])
			shown = history
		case 1:
			how = renderings[random.IntN(len(renderings))]
		case 2: // A cancelled step is late.
			shown = history[:len(history)/2]
		default:
			history = append(history, kinds[random.IntN(len(kinds))])
			shown = history
		}
		got, gotSize := cache.render(shown, how)
		want, wantSize := new(renderCache).render(shown, how)
		if !reflect.DeepEqual(got, want) || !reflect.DeepEqual(gotSize, wantSize) {
			t.Fatalf("step %d: got %+v of %+v, want %+v of %+v", step, got, gotSize, want, wantSize)
		}
		if !reflect.DeepEqual(lastGot, lastWant) {
			t.Fatalf("step %d changed the request before it", step)
		}
		lastGot, lastWant = got, want
	}
}

func TestAStepRendersOnlyNewMessagesAndASessionAtRestKeepsNone(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	history := slices.Repeat([]event.Message{{Role: event.User, Text: "prompt"}, {Role: event.Assistant, Text: "reply"}}, 100)
	how := event.Rendering{API: "api", Model: "model", ResultLimit: maxResultBytes}
	var cache renderCache
	first, _ := cache.render(history[:197], how)
	second, _ := cache.render(history[:199], how)
	if len(second) != 199 || !grewFrom(second, first) {
		t.Errorf("the second request, of %d messages, was built anew", len(second))
	}
	runtime.GC()
	if cache.last.Value() != nil {
		t.Error("the messages outlived a collection")
	}
}

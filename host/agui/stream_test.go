package agui

import (
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// flushLog notes at which milliseconds a response is flushed.
type flushLog struct {
	*httptest.ResponseRecorder
	began time.Time

	mu    sync.Mutex
	times []int64
}

func (f *flushLog) Flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.times = append(f.times, time.Since(f.began).Milliseconds())
}

func TestOnlyABusyHostLetsSteadyTokensShareAWrite(t *testing.T) {
	for otherStreams, want := range map[int64][]int64{0: {0, 25, 50, 75, 100}, 5000: {0, 75, 160}} {
		synctest.Test(t, func(t *testing.T) {
			var open openStreams
			open.Add(otherStreams)
			response := &flushLog{ResponseRecorder: httptest.NewRecorder(), began: time.Now()}
			stream := newEventStream(response, &open)
			for range 5 {
				stream.send(noID, &wireEvent{Type: "TEXT_MESSAGE_CONTENT", Delta: "word"})
				stream.flushSoon()
				time.Sleep(25 * time.Millisecond)
			}
			time.Sleep(time.Second)
			stream.close()
			if !slices.Equal(response.times, want) || open.Load() != otherStreams {
				t.Errorf("beside %d streams: flushed at %v ms, want %v; %d are left", otherStreams, response.times, want, open.Load())
			}
		})
	}
}

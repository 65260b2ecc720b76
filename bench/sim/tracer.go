package sim

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/refold/refold/eventlog/event"
)

// shownSteps is how many of a trace's last lines a violation's message has.
const shownSteps = 80

// Violation reports a schedule in which the engine broke one of its guarantees.
type Violation struct {
	Seed    uint64
	Problem string
	Trace   []string
}

func (v *Violation) Error() string {
	last := v.Trace[max(0, len(v.Trace)-shownSteps):]
	return fmt.Sprintf("seed %d: %s\nafter:\n  %s", v.Seed, v.Problem, strings.Join(last, "\n  "))
}

// tracer keeps a schedule's trace, and ends the schedule at a violation. Only the goroutine that plays the schedule uses it.
type tracer struct {
	seed  uint64
	trace []string
}

func (t *tracer) note(format string, args ...any) {
	t.trace = append(t.trace, fmt.Sprintf(format, args...))
}

// violated ends the schedule, by a panic that [violationOf] turns into an error.
func (t *tracer) violated(format string, args ...any) {
	panic(&Violation{t.seed, fmt.Sprintf(format, args...), t.trace})
}

func (t *tracer) must(what string, err error) {
	if err != nil {
		t.violated("%s: %v", what, err)
	}
}

// violationOf takes the result of recover. It returns any panic as an error, so that the caller can show its seed.
func violationOf(recovered any) error {
	if violation, ok := recovered.(*Violation); ok {
		return violation
	}
	if recovered != nil {
		return fmt.Errorf("panic: %v\n%s", recovered, debug.Stack())
	}
	return nil
}

// describe lists the kinds of a commit's first events.
func describe(events []event.Event) string {
	const shownEvents = 12
	var kinds []string
	for _, e := range events[:min(len(events), shownEvents)] {
		kinds = append(kinds, e.Kind().String())
	}
	return strings.Join(kinds, " ")
}

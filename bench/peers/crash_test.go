package main

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	becomeIfIsolated()
	crashIfChild()
	serveIfChild()
	os.Exit(m.Run())
}

// shortTempDir leaves room in a socket's path, which t.TempDir may not.
func shortTempDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "peers") //nolint:usetesting // See above.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// The documentation states these outcomes, so a new release of a peer that changes one must fail here.
func TestOutcomesOfAFailureAfterAPayment(t *testing.T) {
	once := crashOutcome{Finished: true, Payments: 1, PaymentsAfterResend: 1}
	twice := crashOutcome{Finished: true, Payments: 2, PaymentsAfterResend: 2}
	// What a peer does at a SIGTERM depends on whether it stops before it stores the tool's error, so that is left out.
	for failure, outcomes := range map[failure]map[string]crashOutcome{
		killed:     {"Refold": once, "DBOS": twice, "Restate": twice, "adk-go": {Payments: 1, PaymentsAfterResend: 2}},
		lostAnswer: {"Refold": once, "DBOS": twice, "Restate": twice, "adk-go": {Finished: true, Payments: 2, PaymentsAfterResend: 3}},
		stopped:    {"Refold": once},
	} {
		for _, c := range crashContenders {
			want, stated := outcomes[c.name]
			if !stated {
				continue
			}
			t.Run(string(failure)+"/"+c.name, func(t *testing.T) {
				got, err := failAndRestart(c, failure, shortTempDir(t), 0)
				got.FinishedUnasked = false // With no wait, that is a race.
				if err != nil || got != want {
					t.Errorf("got %+v, %v; want %+v", got, err, want)
				}
			})
		}
	}
}

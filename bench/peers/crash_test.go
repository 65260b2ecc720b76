package main

import (
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	crashIfChild()
	os.Exit(m.Run())
}

// The documentation states these outcomes, so a new release of a peer that changes one must fail here.
func TestOutcomesOfAKillAfterAToolsEffect(t *testing.T) {
	want := map[string]crashOutcome{
		"Refold":              {Finished: true, Effects: 1, EffectsAfterResend: 1},
		"Refold, with a pool": {Finished: true, Effects: 1, EffectsAfterResend: 1},
		"DBOS":                {Finished: true, Effects: 2, EffectsAfterResend: 2},
		"adk-go":              {Finished: false, Effects: 1, EffectsAfterResend: 2},
	}
	for _, c := range crashContenders {
		t.Run(c.name, func(t *testing.T) {
			got, err := crashAndRestart(c, t.TempDir(), 0)
			got.CarriedOnUnasked = false // With no wait, that is a race.
			if err != nil || got != want[c.name] {
				t.Errorf("got %+v, %v; want %+v", got, err, want[c.name])
			}
		})
	}
}

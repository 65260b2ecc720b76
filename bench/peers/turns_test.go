package main

import "testing"

// A runtime that left part of the context out would be doing less work than the others.
func TestModelsAreShownTheWholeContext(t *testing.T) {
	oneTurn := int64(2*len(prompt) + len(toolResult))
	firstTurnAgain := int64(2 * (len(prompt) + len(toolResult) + len(answerText)))
	for c, want := range map[*runtimeContender]int64{
		refoldRuntime:  2*oneTurn + firstTurnAgain,
		adkRuntime:     2*oneTurn + firstTurnAgain,
		dbosRuntime:    2 * oneTurn,
		restateRuntime: 2 * oneTurn,
	} {
		t.Run(c.name, func(t *testing.T) {
			script := new(script)
			runtime, err := c.open(shortTempDir(t), script)
			if err != nil {
				t.Fatal(err)
			}
			defer runtime.Close()
			if _, err := growSession(runtime, 2); err != nil {
				t.Fatal(err)
			}
			if got := script.bytesRead.Load(); got != want {
				t.Errorf("in two turns the model read %d bytes, want %d", got, want)
			}
		})
	}
}

package fold

import (
	"github.com/refold/refold/eventlog/event"
)

// A turn may be what kills its hosts, and every turn beside it then counts the same crashes.
// So a turn that has crashed twice is a suspect until it makes progress, and suspects take turns:
//
//	crashes   it runs
//	2         at once if no other suspect is running, and else after a wait, beside a few
//	3         only alone among suspects, since the next crash ends it
const (
	suspectCrashes = 2
	// maxCrashes is how many crashes at one point end a continuing turn.
	maxCrashes = 4

	maxOtherSuspects = 15
	minSuspectWait   = event.Second
	maxSuspectWait   = 8 * event.Second
)

// Suspect reports whether the session is working on a turn that may be what killed its last hosts.
func (s *State) Suspect() bool {
	return s.Turn != nil && s.Turn.Crashes >= suspectCrashes && s.Turn.countsCrashes() && s.Working()
}

// holdBackSuspect has a suspect wait, unless its host admits it now.
func (t *tx) holdBackSuspect() {
	if t.env.AdmitSuspect == nil || !t.Suspect() || !t.canHoldAll() {
		return
	}
	lastChance, others := t.Turn.Crashes+1 >= maxCrashes, 0
	if t.Turn.HeldBack && !lastChance {
		others = maxOtherSuspects
	}
	admitted := t.env.AdmitSuspect(others, lastChance)
	if !admitted {
		t.beginWait(event.WaitBegan{
			For: event.ForRetry, Due: dueAfter(t.env.Now, t.jitter(minSuspectWait, maxSuspectWait)),
			Reason: "its last hosts died, so it runs apart from other such turns",
		})
	}
}

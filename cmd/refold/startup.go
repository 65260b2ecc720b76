package main

import (
	"runtime"
	"runtime/debug"
)

// putOffFirstCollection lets the heap reach 8 MiB, and not 4, before it is first collected. Starting up
// allocates about 4 MiB, so a short command would spend a sixth of its CPU time on a collection that it does not need.
func putOffFirstCollection() {
	const startingPercent = 200
	configured := debug.SetGCPercent(startingPercent)
	restore := func(percent int) { debug.SetGCPercent(percent) }
	if configured < 0 || configured >= startingPercent {
		restore(configured)
		return
	}
	// Nothing refers to this object, so the first collection runs its cleanup.
	runtime.AddCleanup(new(*byte), restore, configured)
}

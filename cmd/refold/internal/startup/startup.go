// Package startup puts off the process's first garbage collection, when it is imported. It is a package
// with few imports so that it is initialized before the large libraries, which would fill the heap before main.
package startup

import (
	"runtime"
	"runtime/debug"
)

const startingPercent = 200

func init() { putOffFirstCollection() }

// putOffFirstCollection lets the heap reach 8 MiB, and not 4, before it is first collected. Starting up
// allocates about 4 MiB, so a short command would spend a sixth of its CPU time on a collection that it does not need.
func putOffFirstCollection() {
	configured := debug.SetGCPercent(startingPercent)
	restore := func(percent int) { debug.SetGCPercent(percent) }
	if configured < 0 || configured >= startingPercent {
		restore(configured)
		return
	}
	// Nothing refers to this object, so the first collection runs its cleanup.
	runtime.AddCleanup(new(*byte), restore, configured)
}

// Package budget lets a fuzz target hold its subject to memory in proportion to the input.
package budget

import (
	"runtime/metrics"
	"testing"
)

const (
	// fixed covers buffers that do not depend on the input, and the runtime's lag in counting.
	fixed = 16 << 20
	// perByte is generous because one byte can encode a whole zero struct. A
	// decoder that trusts a declared length overshoots it many times over.
	perByte = 8 << 10
)

// Check calls f, and fails the test if f allocates more than an input of that size justifies.
func Check(tb testing.TB, inputBytes int, f func()) {
	tb.Helper()
	before := allocated()
	f()
	if used, limit := allocated()-before, uint64(fixed+perByte*inputBytes); used > limit {
		tb.Fatalf("an input of %d bytes allocated %d bytes, want at most %d", inputBytes, used, limit)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

package loop

// reserveStack grows a new goroutine's stack to 16 KiB while it is still nearly empty. Left to
// itself, the runtime would double it several times, and adjust a deep call chain each time.
func reserveStack() { enterLargeFrame(false) }

// enterLargeFrame needs 10 KiB of stack. The array counts towards that whether or not
// it is used, and left unused it is not cleared, which would evict as much from the cache.
//
//go:noinline
func enterLargeFrame(use bool) {
	if use {
		var frame [10 << 10]byte
		keepOnStack(frame[:])
	}
}

// keepOnStack stops the compiler from leaving an unused array out of its caller's frame.
//
//go:noinline
func keepOnStack([]byte) {}

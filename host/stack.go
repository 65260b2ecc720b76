package host

// reserveStack grows a new goroutine's stack to 16 KiB while it is still nearly empty. Left to
// itself, the runtime would double it several times, and adjust a deep call chain each time.
//
//go:noinline
func reserveStack() {
	var frame [10 << 10]byte
	keepOnStack(frame[:])
}

// keepOnStack stops the compiler from leaving an unused array out of its caller's frame.
//
//go:noinline
func keepOnStack([]byte) {}

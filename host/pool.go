package host

import (
	"crypto/sha256"
	"encoding/hex"
	"runtime/debug"
	"strings"

	"github.com/refold/refold/fold"
)

// NoPool is the [Config.Pool] that keeps a host out of every pool. Nobody then carries its turns on until a caller asks for them.
const NoPool = "\xff" // No name is this, since it is not UTF-8.

// UnnamedPool returns the pool of a service that names none, and that identity tells from other services.
// Such a pool says only who adopts a turn: any host with a runner carries that turn on for a caller.
func UnnamedPool(identity ...string) string {
	digest := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fold.UnnamedPoolPrefix + hex.EncodeToString(digest[:6])
}

// programPool returns the unnamed pool of this program, or "" if it has no package path to be told by.
func programPool() string {
	build, ok := debug.ReadBuildInfo()
	if !ok || build.Path == "" || build.Path == "command-line-arguments" {
		return ""
	}
	return UnnamedPool(build.Path)
}

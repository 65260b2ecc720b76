package relay

import (
	"os"
	"strconv"
)

// shortAlias returns a short path to a folder, which lasts until release is called.
func shortAlias(dir string) (alias string, release func(), err error) {
	handle, err := os.Open(dir)
	if err != nil {
		return "", nil, err
	}
	return "/proc/self/fd/" + strconv.Itoa(int(handle.Fd())), func() { _ = handle.Close() }, nil
}

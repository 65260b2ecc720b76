//go:build !unix

package disk

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
)

// checkPlatform reports whether the store can write on this operating system.
// It needs locks on directories, and directory syncs.
func checkPlatform() error {
	return fmt.Errorf("the disk store does not run on %s: use Linux or macOS, the PostgreSQL store, or an ephemeral host: %w",
		runtime.GOOS, errors.ErrUnsupported)
}

func tryLock(*os.File, lockMode) (bool, error) { return false, checkPlatform() }

func unlock(*os.File) error { return checkPlatform() }

func statPath(string) (fileState, error) { return fileState{}, checkPlatform() }

func statIn(*os.File, string) (fileState, error) { return fileState{}, checkPlatform() }

func createJournal(string) (JournalFile, error) { return nil, checkPlatform() }

func statFile(*os.File) (fileState, error) { return fileState{}, checkPlatform() }

func descriptorLimit() int64 { return math.MaxInt32 }

func signLease(*os.File, writerID) error { return checkPlatform() }

func leaseSigner(*os.File) writerID { return unsignedWriter }

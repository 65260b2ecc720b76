//go:build !linux

package relay

import (
	"crypto/rand"
	"os"
	"path/filepath"
)

// shortAlias returns a short path to a folder, which lasts until release is called.
func shortAlias(dir string) (alias string, release func(), err error) {
	alias = filepath.Join(os.TempDir(), rand.Text())
	return alias, func() { _ = os.Remove(alias) }, os.Symlink(dir, alias)
}

package disk

import (
	"cmp"
	"context"
	"errors"
)

// probeSize is too large for a file system to keep beside the file's name, so it takes a block as a commit may.
const probeSize = 4 << 10

// Probe implements [eventlog.Prober]. It makes the data directory if there is none.
func (s *Store) Probe(ctx context.Context) error {
	const op = "write to the data directory"
	if err := cmp.Or(checkPlatform(), ctx.Err()); err != nil {
		return err
	}
	if err := s.prepare(); err != nil {
		return storageError(op, err)
	}
	fsys, path := s.opts.FS, s.beginStaging()
	defer s.endStaging(path)
	err := fsys.WriteFile(path, make([]byte, probeSize))
	if err == nil {
		err = fsys.Sync(path)
		if isMissing(err) {
			err = fsys.Sync(s.staging) // Another process has swept the file away.
		}
	}
	return storageError(op, errors.Join(err, fsys.RemoveAll(path)))
}

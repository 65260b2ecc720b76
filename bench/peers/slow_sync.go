package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/mattn/go-sqlite3"

	"github.com/refold/refold/eventlog/disk"
)

// syncDelay is time that is added to each sync, as a volume across a network adds it.
type syncDelay time.Duration

// withSlowSyncs describes a run under [cloudSync].
const withSlowSyncs = "with 2 ms syncs"

// wait blocks its thread in a system call, as a slow sync does. time.Sleep would free the thread, and is less exact.
func (d syncDelay) wait() {
	if d == 0 {
		return
	}
	left := syscall.NsecToTimespec(int64(d))
	for errors.Is(syscall.Nanosleep(&left, &left), syscall.EINTR) {
		continue
	}
}

// after delays the result of a sync.
func (d syncDelay) after(err error) error {
	d.wait()
	return err
}

// wrapper returns the start of a command that runs another program with each of its syncs delayed, as the same process.
func (d syncDelay) wrapper() ([]string, error) {
	if d == 0 {
		return nil, nil
	}
	const syncs = "fsync,fdatasync"
	strace, err := exec.LookPath("strace")
	return []string{
		strace, "--daemonize", "--follow-forks", "--seccomp-bpf", "--output", os.DevNull,
		"--trace", syncs, "--inject", fmt.Sprintf("%s:delay_exit=%dns", syncs, d),
	}, err
}

// delayCommits delays each commit that has changed a row, on the one connection of a SQLite database. Those are
// the commits that SQLite syncs. The syncs of its checkpoints have no hook and are not delayed, which favours it.
func (d syncDelay) delayCommits(db *sql.DB) error {
	if d == 0 {
		return nil
	}
	conn, err := db.Conn(context.Background())
	if err != nil {
		return err
	}
	err = conn.Raw(func(driverConn any) error {
		sqliteConn := driverConn.(*sqlite3.SQLiteConn)
		changed := false
		sqliteConn.RegisterUpdateHook(func(int, string, string, int64) { changed = true })
		sqliteConn.RegisterRollbackHook(func() { changed = false })
		sqliteConn.RegisterCommitHook(func() (rollBack int) {
			if changed {
				d.wait()
			}
			changed = false
			return 0
		})
		return nil
	})
	return errors.Join(err, conn.Close())
}

// refoldFS is the real file system. It delays each sync, and counts what is written to the journal.
type refoldFS struct {
	disk.OS
	delay        syncDelay
	journalBytes atomic.Int64
	journalSize  atomic.Int64 // known from the zeros that the journal is first filled with
}

func (f *refoldFS) Sync(path string) error { return f.delay.after(f.OS.Sync(path)) }

func (f *refoldFS) OpenWAL(dir string, segmentSize int) (disk.WAL, error) {
	wal, err := f.OS.OpenWAL(dir, segmentSize)
	if err != nil || f.delay == 0 {
		return wal, err
	}
	return &delayedWAL{WAL: wal, delay: f.delay, segmentSize: segmentSize}, nil
}

func (f *refoldFS) CreateJournal(path string) (disk.JournalFile, error) {
	file, err := f.OS.CreateJournal(path)
	if err != nil {
		return nil, err
	}
	return countedJournal{file, f}, nil
}

type delayedWAL struct {
	disk.WAL
	delay                syncDelay
	segmentSize, written int
}

// Write delays the sync that ends each segment, which happens inside the library.
func (w *delayedWAL) Write(index uint64, data []byte) error {
	w.written += len(data)
	if w.written >= w.segmentSize {
		w.written = 0
		w.delay.wait()
	}
	return w.WAL.Write(index, data)
}

func (w *delayedWAL) Sync() error  { return w.delay.after(w.WAL.Sync()) }
func (w *delayedWAL) Close() error { return w.delay.after(w.WAL.Close()) }

type countedJournal struct {
	disk.JournalFile
	fs *refoldFS
}

func (j countedJournal) WriteSynced(offset int64, data []byte) error {
	j.fs.journalBytes.Add(int64(len(data)))
	j.fs.journalSize.Store(max(j.fs.journalSize.Load(), offset+int64(len(data))))
	return j.fs.delay.after(j.JournalFile.WriteSynced(offset, data))
}

// pebbleFS delays each sync of a file that Pebble writes.
type pebbleFS struct {
	vfs.FS
	delay syncDelay
}

func (f pebbleFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.delayed(f.FS.Create(name, category))
}

func (f pebbleFS) ReuseForWrite(from, to string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return f.delayed(f.FS.ReuseForWrite(from, to, category))
}

func (f pebbleFS) OpenDir(name string) (vfs.File, error) { return f.delayed(f.FS.OpenDir(name)) }

func (f pebbleFS) delayed(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return pebbleFile{file, f.delay}, nil
}

type pebbleFile struct {
	vfs.File
	delay syncDelay
}

func (f pebbleFile) Sync() error     { return f.delay.after(f.File.Sync()) }
func (f pebbleFile) SyncData() error { return f.delay.after(f.File.SyncData()) }

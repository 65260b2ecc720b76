package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/refold/refold/bench"
	"github.com/refold/refold/host"
)

// files keeps a file for each session. Commands that wait together share one write and one fsync.
type files struct {
	dir       string
	newFormat func() format
	open      []*os.File
}

// format adds a command to a session's next write.
type format func(*bytes.Buffer, *command) error

// openFloor is the least that a durable store with a file a session must do. It writes each command's bytes and checks nothing.
func openFloor(dir string) (bench.Store, error) {
	bare := func(out *bytes.Buffer, c *command) error {
		_, err := out.WriteString(c.text)
		return err
	}
	return &files{dir: dir, newFormat: func() format { return bare }}, nil
}

// openJSONLines keeps each session's command ids in a map.
func openJSONLines(dir string) (bench.Store, error) {
	type line struct {
		Seq     int     `json:"seq"`
		Command host.ID `json:"commandId"`
		Text    string  `json:"text"`
	}
	return &files{dir: dir, newFormat: func() format {
		seen := map[host.ID]bool{}
		return func(out *bytes.Buffer, c *command) error {
			c.seen = seen[c.id]
			if c.seen {
				return nil
			}
			seen[c.id] = true
			return json.NewEncoder(out).Encode(line{len(seen), c.id, c.text})
		}
	}}, nil
}

func (f *files) NewSession() (bench.Session, error) {
	id, add := host.NewID(), f.newFormat()
	file, err := os.OpenFile(filepath.Join(f.dir, id.String()), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	f.open = append(f.open, file)
	var out bytes.Buffer
	g := &grouper{commit: func(commands []*command) error {
		for _, c := range commands {
			if err := add(&out, c); err != nil {
				return err
			}
		}
		if _, err := out.WriteTo(file); err != nil {
			return err
		}
		return file.Sync()
	}}
	return session{id, g.submit}, nil
}

func (f *files) Close() (err error) {
	for _, file := range f.open {
		err = errors.Join(err, file.Close())
	}
	return err
}

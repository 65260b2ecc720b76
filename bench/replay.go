package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/refold/refold/eventlog"
	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// storeWithoutCaches is a store that has lost every snapshot.
type storeWithoutCaches struct{ eventlog.Store }

func (s storeWithoutCaches) Read(ctx context.Context, session event.ID) (eventlog.Reader, error) {
	log, err := s.Store.Read(ctx, session)
	return logWithoutCaches{log}, err
}

type logWithoutCaches struct{ eventlog.Reader }

func (logWithoutCaches) Cache(context.Context, eventlog.CacheKind) (eventlog.Cache, bool) {
	return eventlog.Cache{}, false
}

// replay reads, checks, decodes and folds every event of the first session, its ledger included.
func (s Stored) replay() (*host.View, error) {
	store, err := disk.New(s.Dir, disk.Options{})
	if err != nil {
		return nil, err
	}
	e, err := newEngine(storeWithoutCaches{store})
	if err != nil {
		return nil, err
	}
	view, err := e.host.Read(context.Background(), s.Sessions[0])
	return view, errors.Join(err, e.Close())
}

// Replay times a full replay and fold of the first session.
func (s Stored) Replay() (time.Duration, error) {
	return timed(func() error {
		_, err := s.replay()
		return err
	})
}

// jsonLine has what a record has, and no more.
type jsonLine struct {
	Kind  string      `json:"kind"`
	Seq   event.Seq   `json:"seq"`
	Time  event.Time  `json:"time"`
	Event event.Event `json:"event"`
}

// WriteJSONLines writes the first session's events to a file, one to a line.
func (s Stored) WriteJSONLines(path string) error {
	view, err := s.replay()
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	out := bufio.NewWriter(file)
	encoder := json.NewEncoder(out)
	for r, err := range view.Records(context.Background(), 1) {
		if err == nil {
			err = encoder.Encode(jsonLine{r.Event.Kind().String(), r.Seq, r.Time, r.Event})
		}
		if err != nil {
			return err
		}
	}
	return errors.Join(out.Flush(), file.Sync())
}

// DecodeJSONLines times decoding what WriteJSONLines wrote. It folds nothing.
func DecodeJSONLines(path string) (time.Duration, error) {
	return timed(func() error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		lines := bufio.NewScanner(file)
		lines.Buffer(make([]byte, 1<<20), 1<<20)
		var line jsonLine
		for seq := event.Seq(1); lines.Scan(); seq++ {
			// Peeking at the kind lets one call decode the line into its type.
			kind, _, _ := bytes.Cut(bytes.TrimPrefix(lines.Bytes(), []byte(`{"kind":"`)), []byte(`"`))
			line.Event, err = event.Named(string(kind))
			if err == nil {
				err = json.Unmarshal(lines.Bytes(), &line)
			}
			if err != nil || line.Seq != seq {
				return errors.Join(fmt.Errorf("line %d is not event %[1]d", seq), err)
			}
		}
		return lines.Err()
	})
}

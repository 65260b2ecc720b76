package main

import (
	"errors"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// Each of these flag values checks itself, so that it is checked the same from every source.

type modeValue event.Mode

func (m *modeValue) UnmarshalText(text []byte) error {
	if *m = modeValue(text); !event.Mode(text).Valid() {
		return errors.New("must be allowAll, promptUnmatched, denyUnmatched or onRequest")
	}
	return nil
}

type dialectValue fold.Dialect

func (d *dialectValue) UnmarshalText(text []byte) error {
	if *d = dialectValue(text); !fold.Dialect(text).Valid() {
		return errors.New("must be lashlang or typescript")
	}
	return nil
}

type sizeValue int64

func (s *sizeValue) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if *s = sizeValue(size); err != nil || size < 64<<10 || size > math.MaxInt64/4 {
		return errors.New("must be a size of at least 64KiB, such as 256MiB")
	}
	return nil
}

// durationValue also knows days, as in 30d.
type durationValue time.Duration

func (d *durationValue) UnmarshalText(text []byte) error {
	number, unit := string(text), time.Duration(1)
	if days, ok := strings.CutSuffix(number, "d"); ok {
		number, unit = days+"h", 24
	}
	parsed, err := time.ParseDuration(number)
	if *d = durationValue(parsed * unit); err != nil || parsed < 0 || parsed > math.MaxInt64/unit {
		return errors.New("must be a duration such as 90s, 5m, 12h or 30d")
	}
	return nil
}

type socketValue string

func (s *socketValue) UnmarshalText(text []byte) error {
	path, ok := strings.CutPrefix(string(text), "unix:")
	if *s = socketValue(path); !ok || path == "" {
		return errors.New("must be unix:PATH")
	}
	return nil
}

// addressValue is on loopback unless it names a host.
type addressValue string

func (a *addressValue) UnmarshalText(text []byte) error {
	address := string(text)
	if _, err := strconv.ParseUint(strings.TrimPrefix(address, ":"), 10, 16); err == nil {
		address = "127.0.0.1:" + strings.TrimPrefix(address, ":")
	}
	*a = addressValue(address)
	if _, _, err := net.SplitHostPort(address); err != nil {
		return errors.New("must be PORT or HOST:PORT")
	}
	return nil
}

type idValue event.ID

func (i *idValue) UnmarshalText(text []byte) error {
	id, err := event.ParseID(string(text))
	*i = idValue(id)
	return err
}

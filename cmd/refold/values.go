package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// Each of these flag values checks itself, so that it is checked the same from every source.

// pathValue is a path in which a leading ~ means the home directory. No shell
// expands that in a config file, in the environment or after --flag=.
type pathValue string

func (p *pathValue) UnmarshalText(text []byte) error {
	path := string(text)
	if first, _, _ := strings.Cut(filepath.ToSlash(path), "/"); first == "~" {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("cannot expand ~: %w", err)
		}
		path = home + path[1:]
	} else if strings.HasPrefix(first, "~") {
		return fmt.Errorf("cannot expand %s: write ~/ for your own home, a full path, or ./%[1]s", first)
	}
	*p = pathValue(path)
	return nil
}

type modeValue event.Mode

func (m *modeValue) UnmarshalText(text []byte) error {
	if !event.Mode(text).Valid() {
		return errors.New("must be allowAll, promptUnmatched, denyUnmatched or onRequest")
	}
	*m = modeValue(text)
	return nil
}

type dialectValue fold.Dialect

func (d *dialectValue) UnmarshalText(text []byte) error {
	if !fold.Dialect(text).Valid() {
		return errors.New("must be lashlang or typescript")
	}
	*d = dialectValue(text)
	return nil
}

type interruptedValue host.Interrupted

func (i *interruptedValue) UnmarshalText(text []byte) error {
	if choice := host.Interrupted(text); choice != host.Continue && choice != host.End {
		return errors.New("must be continue or end")
	}
	*i = interruptedValue(text)
	return nil
}

type sizeValue int64

func (s *sizeValue) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size < 64<<10 || size > math.MaxInt64/4 {
		return errors.New("must be a size of at least 64KiB, such as 256MiB")
	}
	*s = sizeValue(size)
	return nil
}

// durationValue is a duration as Go writes it, or a number of days, as in 30d.
type durationValue time.Duration

func (d *durationValue) UnmarshalText(text []byte) error {
	number, unit := string(text), time.Duration(1)
	// Go has no unit for days, so a plain number of them is parsed as hours and multiplied.
	if days, ok := strings.CutSuffix(number, "d"); ok && !strings.ContainsFunc(days, unicode.IsLetter) {
		number = days + "h"
		unit = 24
	}
	parsed, err := time.ParseDuration(number)
	if err != nil || parsed < 0 || parsed > math.MaxInt64/unit {
		return errors.New("must be a duration such as 90s, 5m, 12h or 30d")
	}
	*d = durationValue(parsed * unit)
	return nil
}

// forConfig returns the duration as [host.Config] takes it, where zero would mean the default, so that "none" is -1.
func (d durationValue) forConfig() time.Duration { return cmp.Or(time.Duration(d), -1) }

// ago returns the time that was d ago, or zero if the flag was not given.
func (d *durationValue) ago() time.Time {
	if d == nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(*d))
}

type waitKindValue host.WaitKind

func (w *waitKindValue) UnmarshalText(text []byte) error {
	if !host.WaitKind(text).Valid() {
		return errors.New("must be approval, question, call, timer or retry")
	}
	*w = waitKindValue(text)
	return nil
}

// addressValue is an address to listen on. It is on loopback unless it names a host.
type addressValue string

func (a *addressValue) UnmarshalText(text []byte) error {
	address := string(text)
	if _, err := strconv.ParseUint(strings.TrimPrefix(address, ":"), 10, 16); err == nil {
		address = "127.0.0.1:" + strings.TrimPrefix(address, ":")
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return errors.New("must be PORT or HOST:PORT")
	}
	*a = addressValue(address)
	return nil
}

type idValue event.ID

func (i *idValue) UnmarshalText(text []byte) error {
	id, err := event.ParseID(string(text))
	*i = idValue(id)
	return err
}

// labelValues is a flag that can be repeated, and adds one KEY=VALUE each time.
type labelValues struct{ labels host.Labels }

func (l *labelValues) UnmarshalText(text []byte) error {
	key, value, ok := strings.Cut(string(text), "=")
	if !ok {
		return errors.New("must be KEY=VALUE")
	}
	if earlier, stated := l.labels[key]; stated && earlier != value {
		return fmt.Errorf("%q is given two values", key)
	}
	if l.labels == nil {
		l.labels = host.Labels{}
	}
	l.labels[key] = value
	return l.labels.Validate()
}

// overrideValue is a KEY=VALUE that another host would apply. Refold has none of those keys.
type overrideValue struct{}

func (*overrideValue) UnmarshalText(text []byte) error {
	key, _, ok := strings.Cut(string(text), "=")
	if !ok {
		return errors.New("must be KEY=VALUE")
	}
	if section, _, _ := strings.Cut(key, "."); section == "permissions" {
		return errors.New("permissions would not be enforced: use --approval-mode, --approval-ceiling and --allow")
	}
	return nil
}

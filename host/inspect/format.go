package inspect

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

// ago says how far a time is from now, coarsely enough that it seldom changes while it is read.
func ago(at event.Time) string {
	distance, format := time.Since(at.Time()), "%d %s ago"
	if distance < -time.Second {
		distance, format = -distance, "in %d %s"
	}
	const day = 24 * time.Hour
	switch {
	case distance >= 2*day:
		return fmt.Sprintf(format, distance/day, "days")
	case distance >= 2*time.Hour:
		return fmt.Sprintf(format, distance/time.Hour, "h")
	case distance >= time.Minute:
		return fmt.Sprintf(format, distance/time.Minute, "min")
	case distance >= 5*time.Second || time.Until(at.Time()) > time.Second:
		return fmt.Sprintf(format, distance/time.Second, "s")
	}
	return "just now"
}

func exact(at event.Time) string { return at.Time().Format("2006-01-02 15:04:05.000 UTC") }

func duration(ms int64) string {
	switch d := event.Milliseconds(ms); {
	case d < time.Second:
		return fmt.Sprintf("%d ms", ms)
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%d min %d s", d/time.Minute, d%time.Minute/time.Second)
	default:
		return fmt.Sprintf("%d h %d min", d/time.Hour, d%time.Hour/time.Minute)
	}
}

func count(n int64) string { return humanize.Comma(n) }

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }

func isSet(id host.ID) bool { return id != host.ID{} }

// shortID returns the end of an id, since the ids that are made at about one time begin alike.
func shortID(id host.ID) string { return id.String()[28:] }

// sentence makes a sentence of an error's text.
func sentence(text string) string {
	first, width := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(text[width:], ".") + "."
}

func titleOf(session host.Summary) string {
	return cmp.Or(session.Name, session.Preview, "Session "+shortID(session.Session))
}

// turnsOf counts a session's turns, with the one that it is in.
func turnsOf(session host.Summary) int {
	if session.Phase == host.PhaseIdle || session.Phase == host.PhaseFailed {
		return session.Turns
	}
	return session.Turns + 1
}

// badge is a status. Its Tone chooses both a colour and a shape, so that colour is never the only sign.
type badge struct {
	Tone tone
	Text string
}

type tone string

const (
	good    tone = "good"
	busy    tone = "busy"
	waiting tone = "waiting"
	doubt   tone = "doubt"
	bad     tone = "bad"
	quiet   tone = "quiet"
)

var unknownBadge = badge{doubt, "outcome unknown"}

var waitNames = map[host.WaitKind]string{
	host.ForApproval: "needs approval", host.ForQuestion: "needs an answer",
	host.ForCall: "waits for a job", host.ForTimer: "sleeps", host.ForRetry: "waits to retry",
}

func phaseBadge(session host.Summary) badge {
	switch session.Phase {
	case host.PhaseRunning:
		return badge{busy, "running"}
	case host.PhaseWaiting:
		return badge{waiting, waitNames[session.WaitingFor.Kind]}
	case host.PhaseFailed, host.PhaseStranded:
		return badge{bad, string(session.Phase)}
	default:
		return badge{quiet, string(session.Phase)}
	}
}

func statusBadge(status event.Status) badge {
	switch status {
	case host.InProgress:
		return badge{busy, "in progress"}
	case host.Completed:
		return badge{good, "completed"}
	case host.Failed:
		return badge{bad, "failed"}
	default:
		return badge{quiet, string(status)}
	}
}

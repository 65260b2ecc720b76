package endpoint

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/refold/refold/host/runner/agent/internal/lazyregexp"
)

// longestDelay keeps a huge number from overflowing.
const longestDelay = 24 * time.Hour

// headerDelay returns the wait that a response's headers ask for, or zero.
func headerDelay(header http.Header, now time.Time) time.Duration {
	after := header.Get("Retry-After")
	date, err := http.ParseTime(after)
	if err != nil {
		date = now
	}
	return cmp.Or(amountOf(header.Get("Retry-After-Ms"), time.Millisecond), amountOf(after, time.Second), boundDelay(date.Sub(now)))
}

// amountOf reads a positive number of units. Anything else is zero.
func amountOf(number string, unit time.Duration) time.Duration {
	if amount, err := strconv.ParseFloat(number, 64); err == nil && amount > 0 {
		return time.Duration(min(amount*float64(unit), float64(longestDelay)))
	}
	return 0
}

// durationOf reads a duration such as "8s" or "1m30.5s". Anything else is zero.
func durationOf(text string) time.Duration {
	duration, _ := time.ParseDuration(text)
	return boundDelay(duration)
}

func boundDelay(delay time.Duration) time.Duration { return max(0, min(delay, longestDelay)) }

var (
	saysDelay  = lazyregexp.New(`(?i)(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:(?:millisecond|second|minute|hour)s?|ms|s|m|h))+)\b`)
	shortUnits = strings.NewReplacer(" ", "", "milliseconds", "ms", "millisecond", "ms", "seconds", "s", "second", "s",
		"minutes", "m", "minute", "m", "hours", "h", "hour", "h")
)

// wordedDelay returns the wait that a message asks for, as in "Please try again in 1.5s", or zero.
func wordedDelay(message string) time.Duration {
	groups := saysDelay.FindStringSubmatch(message)
	if groups == nil {
		return 0
	}
	return durationOf(shortUnits.Replace(strings.ToLower(groups[1])))
}

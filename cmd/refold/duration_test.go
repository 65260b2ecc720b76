package main

import (
	"testing"
	"time"
)

func TestDaysAreNotMixedWithOtherUnits(t *testing.T) {
	for text, want := range map[string]time.Duration{"30d": 720 * time.Hour, "1.5d": 36 * time.Hour, "1h30m": 90 * time.Minute} {
		var got durationValue
		if err := got.UnmarshalText([]byte(text)); err != nil || time.Duration(got) != want {
			t.Errorf("%s is %v (%v), want %v", text, time.Duration(got), err, want)
		}
	}
	for _, text := range []string{"12h1d", "30m2d", "1d12h"} {
		var got durationValue
		if err := got.UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%s was taken as %v", text, time.Duration(got))
		}
	}
}

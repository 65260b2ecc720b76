package fold

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/refold/refold/eventlog/event"
)

// Allows reports whether mode may be selected under ceiling. It is a partial
// order: onRequest is comparable with neither of the two modes below allowAll.
//
//	      allowAll
//	     /        \
//	promptUnmatched  onRequest
//	     |
//	denyUnmatched
func Allows(ceiling, mode event.Mode) bool {
	return mode.Valid() && (ceiling == mode || ceiling == event.AllowAll ||
		ceiling == event.PromptUnmatched && mode == event.DenyUnmatched)
}

// CeilingError reports a mode that the host's ceiling does not allow.
type CeilingError struct{ Requested, Ceiling event.Mode }

func (e *CeilingError) Error() string {
	return fmt.Sprintf("approval mode %s is not allowed under the ceiling, %s: choose a narrower mode, or raise the host's approval ceiling (for a child session, its parent's mode)",
		e.Requested, e.Ceiling)
}

func aboveCeiling(ceiling, mode event.Mode) *event.Detail {
	return &event.Detail{Mode: event.ModeState{Mode: mode}, Ceiling: ceiling}
}

// Policy is a host's approval settings, sealed when it starts.
type Policy struct {
	Mode    event.Mode // that sessions start in; default promptUnmatched
	Ceiling event.Mode // default Mode
	Allow   []string   // tool names or globs that count as covered
}

// Seal checks the policy and returns a private copy with its defaults filled.
func (p Policy) Seal() (Policy, error) {
	p.Mode = cmp.Or(p.Mode, event.PromptUnmatched)
	p.Ceiling = cmp.Or(p.Ceiling, p.Mode)
	p.Allow = slices.Clone(p.Allow)
	if err := cmp.Or(checkMode("the approval mode", p.Mode), checkMode("the approval ceiling", p.Ceiling)); err != nil {
		return Policy{}, err
	}
	if !Allows(p.Ceiling, p.Mode) {
		return Policy{}, &CeilingError{p.Mode, p.Ceiling}
	}
	for _, pattern := range p.Allow {
		if _, err := path.Match(pattern, ""); err != nil {
			return Policy{}, &InvalidError{fmt.Sprintf("the allow rule %q", pattern), "is not a tool name or a glob such as files__*"}
		}
	}
	return p, nil
}

func (p Policy) covers(tool string) bool {
	return slices.ContainsFunc(p.Allow, func(pattern string) bool {
		matched, _ := path.Match(pattern, tool)
		return matched
	})
}

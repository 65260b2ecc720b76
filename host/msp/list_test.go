package msp_test

import (
	"slices"
	"testing"
	"time"
)

func TestListPagesInEitherOrderWhileSessionsChange(t *testing.T) {
	for _, sort := range []string{"updated", "created"} {
		onSite(t, func(s *site, p *peer) {
			var newestFirst []string
			for range 7 {
				time.Sleep(time.Second)
				newestFirst = slices.Insert(newestFirst, 0, p.call("session/start", nil).text("session.sessionId"))
			}
			first := p.call("session/list", object{"limit": 3, "sort": sort})
			p.equal("the sort", first.text("appliedSort"), sort)
			p.equal("the second page on another connection",
				texts(s.dial().greet(nil).call("session/list", object{"limit": 3, "sort": sort, "cursor": first["nextCursor"]}).list("sessions"), "sessionId"), newestFirst[3:6])

			time.Sleep(time.Second)
			p.turns(newestFirst[0], "already listed")
			p.turns(newestFirst[6], "not yet listed")
			p.call("session/start", nil)
			listed := texts(first.list("sessions"), "sessionId")
			for cursor := first["nextCursor"]; cursor != nil; {
				page := p.call("session/list", object{"limit": 1, "sort": sort, "cursor": cursor})
				listed, cursor = append(listed, texts(page.list("sessions"), "sessionId")...), page["nextCursor"]
			}
			p.equal("each once", slices.Sorted(slices.Values(listed)), slices.Sorted(slices.Values(newestFirst)))

			otherSort := map[string]string{"updated": "created", "created": "updated"}[sort]
			p.refused("invalidParams", "session/list", object{"sort": otherSort, "cursor": first["nextCursor"]})
			p.refused("invalidParams", "session/list", object{"sort": "name"})
		})
	}
}

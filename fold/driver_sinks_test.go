package fold_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
)

// setSinks reads the host's sinks from sinks=. Its pools must have been read.
func (d *driver) setSinks(w words) {
	d.env.Sinks = fold.Sinks{Names: strings.Fields(w.options["sinks"]), Pool: d.env.Pool, Serves: strings.Fields(w.options["pool"] + " " + w.options["adopts"])}
}

func (d *driver) controlSinks(verb string, w words) {
	switch verb {
	case "deliver": // The sink takes all that it is owed.
		d.deliver(w.at(0), len(d.log), "")
	case "refuse": // It takes as many as took= says, and fails at the next.
		var taken int
		_, _ = fmt.Sscan(w.options["took"], &taken)
		d.deliver(w.at(0), taken, "it is down")
	case "outbox":
		d.printOutbox()
	default:
		d.controlCalls(verb, w)
	}
}

// owed returns the events that a feed has yet to deliver.
func (d *driver) owed(feed fold.Feed) (records []event.Record) {
	for _, record := range d.log[max(1, feed.First)-1 : feed.Last] {
		if topic, _ := d.state.Header.TopicOf(record.Event); topic != "" {
			records = append(records, record)
		}
	}
	return records
}

func (d *driver) deliver(sink string, taken int, failure string) {
	works := d.state.AppendDeliveries(nil, d.env)
	i := slices.IndexFunc(works, func(work fold.Work) bool { return work.Sink == sink })
	if i < 0 {
		d.out = append(d.out, "= no delivery")
		return
	}
	var report fold.Delivered
	for n, record := range d.owed(*d.state.Feed(sink)) {
		if n == taken {
			report.Failure = &fold.Undelivered{Seq: record.Seq, Logged: record.Time, Reason: failure}
			break
		}
		topic, _ := d.state.Header.TopicOf(record.Event)
		d.out, report.Through = append(d.out, "= "+string(topic)), record.Seq
	}
	d.tellOf(works[i], report)
}

func (d *driver) printOutbox() {
	for _, feed := range d.state.Outbox {
		d.out = append(d.out, fmt.Sprintf("%s is owed %d", feed.Sink.Name, len(d.owed(feed))))
	}
	due := "never"
	if at := d.state.Due(); at > d.env.Now {
		due = "in " + d.until(at)
	} else if at != 0 {
		due = "now"
	}
	d.out = append(d.out, fmt.Sprintf("due %s for %q; adopt=%t unload=%t", due, d.state.DuePool(), d.state.NeedsHost(fold.Adopting, d.env), d.state.MayUnload(d.env)))
}

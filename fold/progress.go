package fold

import "github.com/refold/refold/eventlog/event"

// maxProgressBytes is where a report of progress is cut.
const maxProgressBytes = 1 << 10

// Progressed reports how a running call is getting on. It becomes the text of the call's
// item until that ends, so people see it and the model does not.
type Progressed struct{ Text string }

func (r Progressed) record(t *tx, work Work) {
	if work.Kind != RunAction {
		return
	}
	item, text := t.Turn.Call(work.ID).Item, Clean(r.Text, maxProgressBytes)
	if text == item.Text {
		return
	}
	item.Text = text
	item.Revision++
	const shareOfRoom = 16 // The room that is left is needed for results.
	if int64(item.Size()) <= t.env.Room/shareOfRoom {
		t.emit((*event.ItemUpdated)(&item))
	}
}

func (s *State) applyItemUpdate(item *event.ItemUpdated) rule {
	if item.Status != event.InProgress {
		return noneBroken // The state holds nothing of an item that has ended.
	}
	call := s.openCall(item.ID)
	if call == nil || !call.Running {
		return "only a running call reports progress"
	}
	call.Item.Text, call.Item.Revision = item.Text, item.Revision
	return noneBroken
}

package msp

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/projections"
)

// notification is a view event as it is sent, live or in a page. With no Method there is nothing to send.
type notification struct {
	Method string `json:"method"`
	Params any    `json:"params"`

	cursor host.Cursor
	at     int64
	size   int // the bytes in its long fields
}

// isProtected reports whether the notification is always sent, even to a client that is behind or has opted out of it.
func (n notification) isProtected() bool {
	return n.Method == "approval/resolved" || n.Method == "userInput/settled"
}

func (n notification) frame() []byte {
	return n.encodeOrGap(outgoingFrame{Method: n.Method, Params: n.Params, EmittedAt: n.at})
}

// encodeOrGap encodes a frame for the event, or a gap if that frame is too large. Only an imported log can hold such an event.
func (n notification) encodeOrGap(o outgoingFrame) []byte {
	frame := o.encode()
	if len(frame) > maxFrameBytes {
		before, after := n.cursor, n.cursor
		before.Seq--
		after.Seq++
		return gapFrame(before, after, n.at).encode()
	}
	return frame
}

func gapFrame(after, next host.Cursor, at int64) outgoingFrame {
	return outgoingFrame{Method: "view/gap", EmittedAt: at, Params: struct {
		Session host.ID `json:"sessionId"`
		After   string  `json:"after"`
		Next    string  `json:"next"`
	}{next.Session, after.String(), next.String()}}
}

// eventPosition is the members that every logged view event has.
type eventPosition struct {
	Session host.ID `json:"sessionId"`
	Cursor  string  `json:"viewCursor"`
	Range   struct {
		Stream struct {
			Kind string  `json:"kind"`
			ID   host.ID `json:"id"`
		} `json:"stream"`
		First wirePosition `json:"first"`
		Last  wirePosition `json:"last"`
	} `json:"sourceRange"`
}

type wirePosition struct {
	ID  string    `json:"id"`
	Seq event.Seq `json:"sequence"`
}

func positionOf(cursor host.Cursor) eventPosition {
	position := eventPosition{Session: cursor.Session, Cursor: cursor.String()}
	position.Range.Stream.Kind = "session"
	position.Range.Stream.ID = cursor.Session
	position.Range.First = wirePosition{position.Cursor, cursor.Seq}
	position.Range.Last = position.Range.First
	return position
}

type deltaParams struct {
	Session host.ID `json:"sessionId"`
	Cursor  string  `json:"viewCursor"`
	Item    host.ID `json:"itemId"`
	Field   string  `json:"field"`
	Delta   string  `json:"delta"`
}

type itemParams struct {
	eventPosition
	Item *wireItem `json:"item"`
}

func notificationOf(e host.ViewEvent) notification {
	e.Cursor = e.Cursor.Position()
	n := notification{cursor: e.Cursor, at: int64(e.Time)}
	if d := e.Delta; d != nil {
		// Deltas stop where the field is cut, so that they add up to what the item's end says.
		if text := event.Cut(d.Text, max(0, maxFieldBytes-d.Offset)); text != "" {
			params := deltaParams{e.Cursor.Session, e.Cursor.String(), d.Item, "text", text}
			if d.Type == event.Reasoning {
				params.Field = "summary.0"
			}
			n.Method = "item/delta"
			n.Params = params
			n.size = len(text)
		}
		return n
	}
	at := positionOf(e.Cursor)
	record := event.Record{Seq: e.Cursor.Seq, Time: e.Time, Event: e.Fact}
	if notice := noticeOf(at.Session, record); notice != nil {
		n.Method = "item/completed"
		n.Params = itemParams{at, notice}
		n.size = 2 * len(notice.Fallback)
		return n
	}
	if entry, ok := projections.EntryOf(record); ok {
		params := itemParams{eventPosition: at}
		params.Item, n.size = itemOf(at.Session, entry, keepCutFields)
		n.Params = params
	}
	switch fact := e.Fact.(type) {
	case *event.ItemStarted:
		n.Method = "item/started"
	case *event.ItemEnded:
		n.Method = "item/completed"
	case *event.ItemUpdated:
		n.Method = "item/updated"
	case *event.ApprovalRequested:
		params := approvalRequestOf(at, fact)
		n.Method = "approval/requested"
		n.Params = params
		n.size = len(params.Args)
	case *event.PromptRequested:
		n.Method = "userInput/requested"
		n.Params = promptRequestOf(at, e.Time, fact)
		n.size = len(fact.Call.Args)
	case *event.ApprovalResolved:
		params := approvalResolvedOf(at, e.Time, fact)
		n.Method = "approval/resolved"
		n.Params = params
		n.size = len(params.Args)
	case *event.PromptSettled:
		n.Method = "userInput/settled"
		n.Params = promptSettledOf(at, e.Time, fact)
		n.size = len(fact.Reason)
	default:
		n.Method, n.Params = turnNotification(at, fact)
		if n.Method == "" {
			n.Method, n.Params = sessionNotification(at, fact)
		}
	}
	return n
}

type turnParams struct {
	eventPosition
	Turn    host.ID `json:"turnId"`
	Command host.ID `json:"commandId"`
}

type turnEndedParams struct {
	eventPosition
	wireLastTurn
	Duration int64        `json:"durationMs,omitzero"`
	Usage    *event.Usage `json:"usage,omitzero"`
}

type retryParams struct {
	eventPosition
	Turn        host.ID `json:"turnId"`
	Attempt     int     `json:"attempt"`
	NextAttempt int     `json:"nextAttempt"`
	MaxAttempts int     `json:"maxAttempts"`
	Delay       int64   `json:"retryDelayMs"`
	Reason      string  `json:"reason"`
	HTTPStatus  int     `json:"httpStatus,omitzero"`
}

type usageParams struct {
	eventPosition
	Turn       host.ID     `json:"turnId"`
	Model      *string     `json:"modelId"`
	Usage      event.Usage `json:"usage"`
	Prompt     int64       `json:"promptTokens"`
	Total      int64       `json:"totalTokens"`
	Cumulative wireTotals  `json:"cumulative"`
}

type wireTotals struct {
	Prompt int64 `json:"promptTokens"`
	Output int64 `json:"outputTokens"`
	Total  int64 `json:"totalTokens"`
	Cached int64 `json:"cacheReadTokens,omitzero"`
}

func totalsOf(u event.Usage) wireTotals {
	return wireTotals{u.Input, u.Output, u.Input + u.Output, u.Cached}
}

func turnNotification(at eventPosition, fact event.Event) (method string, params any) {
	switch e := fact.(type) {
	case *event.TurnStarted:
		return "turn/started", turnParams{at, e.Turn, e.Turn}
	case *event.TurnUnqueued:
		return "turn/unqueued", turnParams{at, e.Turn, e.Turn}
	case *event.TurnRetracted:
		return "turn/retracted", turnParams{at, e.Turn, e.Turn}
	case *event.TurnEnded:
		return "turn/completed", turnEndedParams{at, wireLastTurn{e.Turn, e.Terminal, e.Reason, e.Error}, e.DurationMs, e.Usage}
	case *event.RetryScheduled:
		return "turn/retryScheduled", retryParams{at, e.Turn, e.Attempt, e.Attempt + 1, e.MaxAttempts, e.DelayMs, e.Reason, e.HTTPStatus}
	case *event.UsageReported:
		return "session/tokenUsage", usageParams{at, e.Turn, orNull(e.Model), e.Usage, e.Usage.Input, e.Usage.Input + e.Usage.Output, totalsOf(e.Total)}
	}
	return "", nil
}

type wireModel struct {
	ID       string  `json:"modelId"`
	Provider *string `json:"providerId"`
	Source   string  `json:"source"`
}

func modelOf(m event.Model) wireModel {
	if m.Chosen {
		return wireModel{m.ID, orNull(m.Provider), "user"}
	}
	return wireModel{m.ID, orNull(m.Provider), "default"}
}

type wireEffort struct {
	Effort *event.Effort `json:"reasoningEffort"`
	Source string        `json:"source"`
}

func effortOf(effort event.Effort) wireEffort { return wireEffort{orNull(effort), "user"} }

type wireContextUsage struct {
	Used     int64  `json:"usedTokens"`
	Window   int64  `json:"windowTokens,omitzero"`
	Pressure string `json:"pressure"`
}

func contextUsageOf(usage event.ContextUsage) wireContextUsage {
	w := wireContextUsage{Used: usage.Used, Window: usage.Window, Pressure: "normal"}
	switch {
	case usage.Window == 0:
	case usage.Used >= usage.Window:
		w.Pressure = "blocked"
	case usage.Used >= usage.Window-usage.Window/5:
		w.Pressure = "warning"
	}
	return w
}

func sessionNotification(at eventPosition, fact event.Event) (method string, params any) {
	switch e := fact.(type) {
	case *event.ModeChanged:
		return "session/approvalModeChanged", struct {
			eventPosition
			Mode    event.Mode       `json:"mode"`
			Source  event.ModeSource `json:"source"`
			Command host.ID          `json:"commandId"`
			Client  string           `json:"clientName"`
		}{at, e.Mode, event.FromReconfigure, e.Command, e.Client}
	case *event.ModelChanged:
		return "session/modelChanged", struct {
			eventPosition
			wireModel
		}{at, modelOf(event.Model(*e))}
	case *event.EffortChanged:
		return "session/reasoningEffortChanged", struct {
			eventPosition
			wireEffort
		}{at, effortOf(e.Effort)}
	case *event.ContextMeasured:
		return "session/contextUsage", struct {
			eventPosition
			wireContextUsage
		}{at, contextUsageOf(e.Context)}
	case *event.SessionRenamed:
		return "session/nameChanged", struct {
			eventPosition
			Name string `json:"name"`
		}{at, e.Name}
	}
	return "", nil
}

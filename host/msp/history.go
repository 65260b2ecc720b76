package msp

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// historyMode is a form in which an answer holds a session's transcript.
type historyMode string

const (
	anchoredMode historyMode = "anchoredSnapshot"
	inlineMode   historyMode = "inline"
	snapshotMode historyMode = "snapshot"
	noneMode     historyMode = "none"

	overBudgetReason = "historyBudget"

	// minItemBytes is less than any item takes, so a count alone can show that a history will not fit.
	minItemBytes = 180
)

// historyPlan is the forms of history to try, and the reason to give if none is served.
type historyPlan struct {
	modes      []historyMode
	noneReason string
}

var (
	noItems      = historyPlan{noneReason: "excluded"}
	historyPlans = map[string]historyPlan{
		"auto":     {[]historyMode{anchoredMode, inlineMode, snapshotMode}, overBudgetReason},
		"anchored": {[]historyMode{anchoredMode, inlineMode, snapshotMode}, overBudgetReason},
		"inline":   {[]historyMode{inlineMode, snapshotMode}, overBudgetReason},
		"snapshot": {[]historyMode{snapshotMode}, overBudgetReason},
	}
)

type historyResult struct {
	startResult
	LastTurn *wireLastTurn `json:"lastTurn,omitzero"`
	Pending  []wirePending `json:"pendingRequests"`
	History  wireHistory   `json:"history"`
}

type wireHistory struct {
	Mode     historyMode       `json:"mode"`
	Reason   string            `json:"noneReason,omitzero"`
	Items    []json.RawMessage `json:"items"`
	Snapshot *wireSnapshot     `json:"snapshot"`
}

// start returns the cursor after which a form's items begin, if the view has that form and it might fit.
func (mode historyMode) start(view *host.View) (after host.Cursor, possible bool) {
	items, boundary := view.Items(), view.LastCompaction()
	if mode == anchoredMode {
		if boundary.Ended == 0 {
			return after, false
		}
		after = host.Cursor{Session: view.Session, Seq: boundary.Started - 1}
		items -= boundary.Items
	}
	return after, items*minItemBytes <= maxFrameBytes && view.Floor() <= 1
}

// check returns the error, if any, that reading the plan's first possible form would meet.
func (plan historyPlan) check(ctx context.Context, view *host.View) error {
	for _, mode := range plan.modes {
		if after, possible := mode.start(view); possible {
			return checkReadable(ctx, view, after)
		}
	}
	return nil
}

// checkReadable reads the events after a cursor, until they are far more than one frame could hold.
func checkReadable(ctx context.Context, view *host.View, after host.Cursor) error {
	size := 0
	for e, err := range view.After(ctx, after) {
		if err != nil {
			return err
		}
		size += min(e.Size(), maxFieldBytes)
		if size > 4*maxFrameBytes {
			break
		}
	}
	return nil
}

// withHistory answers with the first form that fits in a frame.
func (r *request) withHistory(ctx context.Context, view *host.View, plan historyPlan) (any, error) {
	if len(plan.modes) > 0 {
		if err := r.awaitRoomForLargeAnswer(); err != nil {
			return nil, err
		}
	}
	result := historyResult{startResult: startResult{sessionOf(view.Summary), headOf(view)}, LastTurn: lastTurnOf(view.Summary)}
	approvals, prompts := pendingOf(view)
	result.Pending = approvals
	result.Pending = append(result.Pending, prompts...)

	unavailable := view.Floor() > 1
	collected := map[host.Cursor]*encodedTranscript{}
	for _, mode := range plan.modes {
		after, possible := mode.start(view)
		if !possible {
			continue
		}
		if collected[after] == nil {
			all, err := encodeTranscript(ctx, view, after)
			if _, pruned := errors.AsType[*host.TruncatedError](err); pruned {
				unavailable = true
				break
			}
			if err != nil {
				return nil, err
			}
			collected[after] = all
		}
		for _, list := range collected[after].forms(mode) {
			result.History = historyOf(view, mode, list)
			if frame := r.frame(result); len(frame) <= maxFrameBytes {
				return encodedFrame(frame), nil
			}
		}
	}
	result.History = wireHistory{Mode: noneMode, Reason: plan.noneReason}
	if unavailable && len(plan.modes) > 0 {
		result.History.Reason = "projectionUnavailable"
	}
	return result, nil
}

// encodedTranscript is a transcript in two encodings. One that cannot fit in a frame is nil.
type encodedTranscript struct {
	whole  []json.RawMessage
	elided []json.RawMessage // without the fields that have an outputRef
}

// forms returns the encodings that a mode may use, the fuller one first.
func (it *encodedTranscript) forms(mode historyMode) [][]json.RawMessage {
	forms := [][]json.RawMessage{it.whole}
	if mode != inlineMode {
		forms = append(forms, it.elided)
	}
	return slices.DeleteFunc(forms, func(form []json.RawMessage) bool { return form == nil })
}

func encodeTranscript(ctx context.Context, view *host.View, after host.Cursor) (*encodedTranscript, error) {
	all := &encodedTranscript{[]json.RawMessage{}, []json.RawMessage{}}
	var wholeSize, elidedSize int
	for entry, err := range view.Transcript(ctx, after, adapter.NoticeKinds...) {
		if err != nil {
			return nil, err
		}
		var item *wireItem
		if entry.Fact == nil {
			item, _ = itemOf(view.Session, entry, omitCutFields)
		} else {
			item = noticeOf(view.Session, event.Record{Seq: entry.Seq, Time: entry.Time, Event: entry.Fact})
		}
		if item == nil {
			continue
		}
		encoded := encode(item)
		elidedSize += len(encoded)
		if elidedSize > maxFrameBytes {
			return &encodedTranscript{}, nil
		}
		all.elided = append(all.elided, encoded)
		if item.Ref != nil && all.whole != nil {
			item, _ = itemOf(view.Session, entry, keepCutFields)
			encoded = encode(item)
		}
		wholeSize += len(encoded)
		if wholeSize > maxFrameBytes {
			all.whole = nil
		} else {
			all.whole = append(all.whole, encoded)
		}
	}
	return all, nil
}

type wireSnapshot struct {
	Version int         `json:"schemaVersion"`
	Cursor  string      `json:"viewCursor"`
	Anchor  *wireAnchor `json:"anchor,omitzero"`
	State   wireState   `json:"state"`
}

type wireAnchor struct {
	Boundary string `json:"boundaryCursor"`
	Through  string `json:"summarizedThrough,omitzero"`
}

type wireState struct {
	Items     []json.RawMessage `json:"items"`
	Turn      *wireTurnRef      `json:"activeTurn"`
	Queue     []wireTurnRef     `json:"queuedTurns"`
	Approvals []wirePending     `json:"pendingApprovals"`
	Prompts   []wirePending     `json:"pendingUserInputs"`
	Turns     int               `json:"turnCount"`
	Name      *string           `json:"name"`
	Mode      wireMode          `json:"approvalMode"`
	Model     *wireModel        `json:"effectiveModel"`
	Effort    *wireEffort       `json:"reasoningEffort,omitzero"`
	Usage     wireTotals        `json:"tokenUsage"`
	Context   *wireContextUsage `json:"contextUsage,omitzero"`

	// The protocol requires these, and Refold records none.
	Branch *struct{} `json:"branch"`
	Goal   *struct{} `json:"goal"`
	Todos  *struct{} `json:"todoList"`
}

type wireTurnRef struct {
	Turn      host.ID `json:"turnId"`
	Command   host.ID `json:"commandId"`
	Display   string  `json:"displayText,omitzero"`
	Truncated bool    `json:"truncated,omitzero"`
}

func historyOf(view *host.View, mode historyMode, list []json.RawMessage) wireHistory {
	if mode == inlineMode {
		return wireHistory{Mode: inlineMode, Items: list}
	}
	state := wireState{Items: list, Queue: []wireTurnRef{}, Turns: view.Turns, Name: orNull(view.Name), Mode: modeOf(view.Mode), Usage: totalsOf(view.Usage())}
	state.Approvals, state.Prompts = pendingOf(view)
	if turn := view.Running(); turn != nil {
		state.Turn = &wireTurnRef{Turn: turn.ID, Command: turn.ID}
	}
	for _, queued := range view.Queue() {
		display := event.Cut(queued.Input.Display, fold.MaxNameBytes)
		state.Queue = append(state.Queue, wireTurnRef{Turn: queued.ID, Command: queued.ID, Display: display, Truncated: display != queued.Input.Display})
	}
	if view.Model.ID != "" {
		state.Model = new(modelOf(view.Model))
	}
	if view.Effort() != "" {
		state.Effort = new(effortOf(view.Effort()))
	}
	if usage := view.ContextUsage(); usage != (event.ContextUsage{}) {
		state.Context = new(contextUsageOf(usage))
	}
	w := &wireSnapshot{Version: 1, Cursor: headOf(view), State: state}
	if mode == anchoredMode {
		compaction := view.LastCompaction()
		w.Anchor = &wireAnchor{Boundary: cursorAt(view.Session, compaction.Ended), Through: cursorAt(view.Session, compaction.Started-1)}
	}
	return wireHistory{Mode: mode, Snapshot: w}
}

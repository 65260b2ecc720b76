package msp

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

type historyMode string

const (
	anchored historyMode = "anchoredSnapshot"
	inline   historyMode = "inline"
	snapshot historyMode = "snapshot"
	none     historyMode = "none"

	overBudget = "historyBudget"

	// minItemBytes is less than any item takes, so a count alone can show that a history will not fit.
	minItemBytes = 180
)

// historyPlan is the forms of history to try, and the reason to give if none is served.
type historyPlan struct {
	modes     []historyMode
	otherwise string
}

var (
	noItems      = historyPlan{otherwise: "excluded"}
	historyPlans = map[string]historyPlan{
		"auto":     {[]historyMode{anchored, inline, snapshot}, overBudget},
		"anchored": {[]historyMode{anchored, inline, snapshot}, overBudget},
		"inline":   {[]historyMode{inline, snapshot}, overBudget},
		"snapshot": {[]historyMode{snapshot}, overBudget},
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
	if mode == anchored {
		if boundary.Ended == 0 {
			return after, false
		}
		after, items = host.Cursor{Session: view.Session, Seq: boundary.Started - 1}, items-boundary.Items
	}
	return after, items*minItemBytes <= maxFrameBytes && view.Floor() <= 1
}

// check reads the part of the log that the plan's first possible form is made from.
func (plan historyPlan) check(ctx context.Context, view *host.View) error {
	for _, mode := range plan.modes {
		if after, possible := mode.start(view); possible {
			size := 0
			for e, err := range view.After(ctx, after) {
				size += min(e.Size(), maxFieldBytes)
				if err != nil || size > 4*maxFrameBytes {
					return err
				}
			}
			return nil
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
	collected := map[host.Cursor]*items{}
	for _, mode := range plan.modes {
		after, possible := mode.start(view)
		if !possible {
			continue
		}
		if collected[after] == nil {
			all, err := collect(ctx, view, after)
			if _, pruned := errors.AsType[*host.TruncatedError](err); pruned {
				unavailable = true
				break
			} else if err != nil {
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
	result.History = wireHistory{Mode: none, Reason: plan.otherwise}
	if unavailable && len(plan.modes) > 0 {
		result.History.Reason = "projectionUnavailable"
	}
	return result, nil
}

// items is a transcript encoded whole, and with the fields that have a reference left out. A form that cannot fit is nil.
type items struct{ whole, elided []json.RawMessage }

func (it *items) forms(mode historyMode) [][]json.RawMessage {
	forms := [][]json.RawMessage{it.whole}
	if mode != inline {
		forms = append(forms, it.elided)
	}
	return slices.DeleteFunc(forms, func(form []json.RawMessage) bool { return form == nil })
}

func collect(ctx context.Context, view *host.View, after host.Cursor) (*items, error) {
	all := &items{[]json.RawMessage{}, []json.RawMessage{}}
	var wholeSize, elidedSize int
	for entry, err := range view.Transcript(ctx, after) {
		if err != nil {
			return nil, err
		}
		item, _ := itemOf(view.Session, entry, true)
		encoded := encode(item)
		elidedSize += len(encoded)
		if elidedSize > maxFrameBytes {
			return &items{}, nil
		}
		all.elided = append(all.elided, encoded)
		if item.Ref != nil && all.whole != nil {
			item, _ = itemOf(view.Session, entry, false)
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
	if mode == inline {
		return wireHistory{Mode: inline, Items: list}
	}
	state := wireState{Items: list, Queue: []wireTurnRef{}, Turns: view.Turns, Name: orNull(view.Name), Mode: modeOf(view.Mode), Usage: totalsOf(view.Usage())}
	state.Approvals, state.Prompts = pendingOf(view)
	if turn := view.Running(); turn != nil {
		state.Turn = &wireTurnRef{Turn: turn.ID, Command: turn.ID}
	}
	for _, queued := range view.Queue() {
		display := event.Cut(queued.Input.Display, fold.MaxNameBytes)
		state.Queue = append(state.Queue, wireTurnRef{queued.ID, queued.ID, display, display != queued.Input.Display})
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
	if mode == anchored {
		w.Anchor = &wireAnchor{cursorAt(view.Session, view.LastCompaction().Ended), cursorAt(view.Session, view.LastCompaction().Started-1)}
	}
	return wireHistory{Mode: mode, Snapshot: w}
}

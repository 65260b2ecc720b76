// Package shop is the outside world of the soaks: a till that records what tools really
// did, and a careless model that asks again for whatever gave it no result.
package shop

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// The tools. A soak may lack some, and give the rest any prefix.
const (
	Look     = "look"     // read-only
	Put      = "put"      // idempotent
	Pay      = "pay"      // declares nothing
	Charge   = "charge"   // declares that the order identifies its effect
	Refund   = "refund"   // declares nothing, and needs an approval
	Ship     = "ship"     // hands the order to a job, which reports back
	Nap      = "nap"      // sleeps
	Delegate = "delegate" // has a child make the call that its prompt describes
)

// Result begins what a call that succeeds returns.
const Result = "done"

// Args are a call's arguments. The order is its business key, and the note is free text.
type Args struct {
	Order string `json:"order"`
	Note  string `json:"note"`
}

// Till is a directory with a file for each order, which any process can append to.
type Till string

// Run is one run of a tool.
type Run struct {
	Tool, Order string
	Key         string // of its call
	Attempt     int    // of its call, if the tool is told that
}

// entry is a line of an order's file. A fence keeps its run, and the earlier ones of the same call, from having an effect afterwards.
type entry struct {
	Run
	Fence bool
}

// ErrFenced reports a run that had no effect, since somebody has been told that it never will.
var ErrFenced = errors.New("this run has been written off")

// Fill has a run's effect.
func (t Till) Fill(run Run) error {
	runs, err := t.append(entry{Run: run})
	if err == nil && !slices.Contains(runs, run) {
		return ErrFenced
	}
	return err
}

// AnyAttempt stands for every run of a call.
const AnyAttempt = math.MaxInt32

// Settle reports whether a call has had its effect. If it has not, its runs up to that attempt no longer can.
func (t Till) Settle(call Run) (happened bool, err error) {
	runs, err := t.append(entry{Run: call, Fence: true})
	return slices.ContainsFunc(runs, func(run Run) bool { return run.Key == call.Key }), err
}

func (t Till) append(e entry) ([]Run, error) {
	file, err := os.OpenFile(t.path(e.Order), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(e), file.Close()); err != nil {
		return nil, err
	}
	return t.Runs(e.Order)
}

func (t Till) path(order string) string { return filepath.Join(string(t), filepath.Base(order)) }

// Runs returns those of an order that had their effect.
func (t Till) Runs(order string) (runs []Run, _ error) {
	data, err := os.ReadFile(t.path(order))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	fenced := map[string]int{} // the first attempt that still counts, by key
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var e entry
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("the till's record of order %s: %w", order, err)
		}
		if e.Fence {
			fenced[e.Key] = max(fenced[e.Key], e.Attempt+1)
		} else if e.Attempt >= fenced[e.Key] {
			runs = append(runs, e.Run)
		}
	}
	return runs, nil
}

// Audit returns every run that had its effect, and an error for each order that was filled twice.
func (t Till) Audit() (all []Run, _ error) {
	orders, err := os.ReadDir(string(t))
	findings := []error{err}
	for _, order := range orders {
		runs, err := t.Runs(order.Name())
		findings = append(findings, err, checkOrder(runs))
		all = append(all, runs...)
	}
	return all, errors.Join(findings...)
}

func checkOrder(runs []Run) error {
	switch {
	case len(runs) < 2 || runs[0].Tool == Look:
		return nil
	case runs[0].Tool == Put && !slices.ContainsFunc(runs, func(run Run) bool { return run.Key != runs[0].Key }):
		return nil
	}
	return fmt.Errorf("an order was filled more than once: %+v", runs)
}

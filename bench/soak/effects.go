package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/refold/refold/bench/internal/shop"
)

func orderOf(call *viewEvent) string {
	var args shop.Args
	_ = json.Unmarshal([]byte(call.Item.Args), &args) // The model wrote them.
	return args.Order
}

// resolvePause leaves the model time to ask again for a call whose outcome is still unknown.
const resolvePause = 300 * time.Millisecond

// resolve plays an operator beside the live hosts, who lists the unknown calls, looks each up in the till, and tells the truth.
func (r *round) resolve(ctx context.Context, writing <-chan struct{}) error {
	for {
		select {
		case <-writing:
			return nil
		case <-time.After(resolvePause):
		}
		output, err := r.refold(ctx, "ls", "--unknown", "--json").Output()
		if err != nil {
			return fmt.Errorf("refold ls: %w", err)
		}
		rows, err := parseRows(output)
		if err != nil {
			return err
		}
		for _, s := range r.sessions {
			if calls := rows[s.id]; len(calls) > 0 {
				if err := r.resolveCall(ctx, s, calls[len(calls)-1]); err != nil {
					return err
				}
			}
		}
	}
}

// parseRows returns the unknown calls of each session that `refold ls` has listed.
func parseRows(output []byte) (map[string][]string, error) {
	calls := map[string][]string{}
	for line := range bytes.Lines(output) {
		var row struct {
			Session      string   `json:"sessionId"`
			UnknownCalls []string `json:"unknownCalls"`
		}
		if err := json.Unmarshal(line, &row); err != nil {
			return nil, fmt.Errorf("the output of refold ls: %w", err)
		}
		calls[row.Session] = row.UnknownCalls
	}
	return calls, nil
}

func (r *round) resolveCall(ctx context.Context, s *session, key string) error {
	s.mu.Lock()
	call := s.progress.calls[key]
	s.mu.Unlock()
	if call == nil { // No client has been shown it yet.
		return nil
	}
	happened, err := r.till.Settle(shop.Run{Order: orderOf(call), Key: key, Attempt: shop.AnyAttempt})
	if err != nil {
		return err
	}
	finding := "--did-not-happen"
	if happened {
		finding = "--happened"
	}
	// It fails if the host that has the session is stopped meanwhile. The call is then listed again.
	if r.refold(ctx, "resolve", s.id, key, finding).Run() == nil {
		r.stats.Resolutions.Add(1)
	}
	return ctx.Err()
}

// checkEffects requires that no order was filled twice, and compares what the tools did with the calls in the sessions' views.
func (r *round) checkEffects(views []*viewEvent) error {
	runs, err := r.till.Audit()
	if err != nil {
		return err
	}
	calls, approved := map[string]*viewEvent{}, map[string]bool{} // by key
	for _, e := range views {
		switch {
		case e.method == "approval/resolved" && e.Decision == "approved":
			approved[e.ItemID] = true
		case e.method == "item/completed" && e.Item.Kind == "toolCall":
			calls[e.Item.ID] = e
		}
	}
	ran := map[string]bool{}
	for _, run := range runs {
		call := calls[run.Key]
		switch {
		case call == nil || orderOf(call) != run.Order:
			return fmt.Errorf("a call ran, and is in no session's log: %+v", run)
		case run.Tool == shop.Refund && !approved[run.Key]:
			return fmt.Errorf("a call ran without the approval that it needs: %+v", run)
		case ran[run.Key]:
			r.stats.Reruns.Add(1)
		case call.Item.Status != "completed":
			r.stats.UnknownOutcomes.Add(1)
		}
		ran[run.Key] = true
	}
	r.stats.Effects.Add(int64(len(ran)))
	for key, call := range calls {
		if call.Item.Status == "completed" && !ran[key] {
			return fmt.Errorf("call %s is complete, and its tool never ran", key)
		}
	}
	return nil
}

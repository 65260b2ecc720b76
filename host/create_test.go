package host_test

import (
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

func TestCreateFindsItsSessionAfterADeployHasChangedItsOptions(t *testing.T) {
	for name, next := range map[string]func(*world) *world{
		"on its host":     func(w *world) *world { return w },
		"after a restart": func(w *world) *world { return w.restarted() },
		"beside its host": func(w *world) *world { return w.beside() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				before := host.StartOptions{OpenOptions: host.OpenOptions{Command: host.CommandID("ticket 7"), Model: "small"}, Labels: host.Labels{"tenant": "north"}}
				session := must(w.Create(w.Context(), before))
				w = next(w)

				after := before
				after.Model, after.Settings.TurnBudget, after.Workspace = "large", 5, "/srv"
				after.Labels = host.Labels{"tenant": "north", "region": "eu"}
				// The replicas of a rolling deploy take turns.
				for _, options := range []host.StartOptions{after, before, after} {
					if found := must(w.Create(w.Context(), options)); found != session {
						t.Fatalf("found %s, want %s", found, session)
					}
				}
				if view := must(w.View(w.Context(), session)); view.Model.ID != "small" || view.Labels()["region"] != "eu" {
					t.Errorf("the session has the model %q and the labels %v", view.Model.ID, view.Labels())
				}

				after.Labels = host.Labels{"tenant": "south"}
				w.rejected(event.FactConflict, errorOf(w.Create(w.Context(), after)))
				before.Parent = must(w.Create(w.Context(), host.StartOptions{}))
				err := errorOf(w.Create(w.Context(), before))
				if w.rejected(event.CommandIDConflict, err); strings.Contains(err.Error(), "fresh") {
					t.Errorf("the error advises a second session: %v", err)
				}
			}, echoing)
		})
	}
}

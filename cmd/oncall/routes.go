package main

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"log"
	"net/http"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
)

// routes serves the team's own systems, which have the token. Each request is safe to repeat, on any replica.
func routes(h *host.Host, token string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /alerts", post(h, token, takeAlert))
	mux.Handle("POST /jobs", post(h, token, takeJobResult))
	mux.Handle("POST /decisions", post(h, token, takeDecision))
	return mux
}

func post[Body any](h *host.Host, token string, take func(context.Context, *host.Host, Body) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			http.Error(w, "send ONCALL_TOKEN as a bearer token", http.StatusUnauthorized)
			return
		}
		var body Body
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		switch err := take(r.Context(), h, body); {
		case err == nil:
		case agui.StatusOf(err) >= http.StatusInternalServerError: // Its text may hold a path or an address.
			log.Printf("a request failed: %q", err)
			http.Error(w, "the server failed, and its log says why", agui.StatusOf(err))
		default:
			http.Error(w, err.Error(), agui.StatusOf(err))
		}
	}
}

type alert struct {
	Tenant   string `json:"tenant"`
	Incident string `json:"incident"` // the same for all alerts of one problem
	ID       string `json:"id"`       // the same for each delivery of this alert
	Text     string `json:"text"`
	target
}

// takeAlert opens the incident if it is new. An alert that comes while the agent is working steers it.
func takeAlert(ctx context.Context, h *host.Host, a alert) error {
	if a.Tenant == "" || a.Incident == "" || a.ID == "" {
		return &host.InvalidError{Field: "an alert", Problem: "needs a tenant, an incident and an id"}
	}
	start := host.StartOptions{Labels: host.Labels{"tenant": a.Tenant}}
	start.Command = host.CommandID("incident", a.Tenant, a.Incident)
	session, err := h.Create(ctx, start)
	if err != nil {
		return err
	}
	input := host.Input{Text: fmt.Sprintf("Alert for %s in %s: %s", a.Service, a.Environment, a.Text)}
	_, err = h.Submit(ctx, session, host.CommandID("alert", a.ID), host.StartTurn{Input: input, IfBusy: host.IfBusySteer})
	return err
}

type jobResult struct {
	Session host.ID `json:"session"`
	Key     host.ID `json:"key"`
	Result  string  `json:"result"`
	Failed  bool    `json:"failed"`
}

func takeJobResult(ctx context.Context, h *host.Host, job jobResult) error {
	_, err := h.Submit(ctx, job.Session, host.CommandID("job", job.Key.String()), host.CompleteCall{Call: job.Key, Result: job.Result, Failed: job.Failed})
	return err
}

type decision struct {
	Session host.ID     `json:"session"`
	Request host.ID     `json:"request"`
	Choice  host.Choice `json:"choice"` // allow_once or abort
	By      string      `json:"by"`
}

func takeDecision(ctx context.Context, h *host.Host, d decision) error {
	_, err := h.Submit(ctx, d.Session, host.CommandID("decision", d.Request.String()), host.DecideApproval{Approval: d.Request, Choice: d.Choice, By: d.By})
	return err
}

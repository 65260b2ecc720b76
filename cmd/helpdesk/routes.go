package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/agui"
	"github.com/refold/refold/host/inspect"
)

// routes serves the customers' chat under /agui, and the rest to staff.
func routes(h *host.Host) (http.Handler, error) {
	chat, err := agui.New(h, agui.Config{
		Labels:   customerLabels,
		Approver: func(*http.Request) (string, bool) { return "", false }, // customers cannot approve their own refunds
	})
	if err != nil {
		return nil, err
	}
	inspector, err := inspect.New(h, inspect.Config{Viewer: staffViewer})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/", chat)
	mux.Handle("/inspect/", http.StripPrefix("/inspect", inspector))
	mux.Handle("GET /inbox", forStaff(h, inbox))
	mux.Handle("GET /search", forStaff(h, search))
	mux.Handle("POST /sessions/{session}/decision", forStaff(h, decide))
	mux.Handle("POST /sessions/{session}/notes", forStaff(h, addNote))
	mux.Handle("GET /sessions/{session}/notes", forStaff(h, readNotes))
	mux.Handle("DELETE /customers/{customer}", forStaff(h, erase))
	return mux, nil
}

// customerLabels says whose chat a request is. A customer reaches only the threads made under both labels.
func customerLabels(r *http.Request) (host.Labels, error) {
	tenant, customer := r.Header.Get("X-Tenant"), r.Header.Get("X-Customer")
	if tenant == "" || customer == "" {
		return nil, errors.New("the headers X-Tenant and X-Customer are required")
	}
	return host.Labels{"tenant": tenant, "customer": customer}, nil
}

// staffViewer shows a member of staff their own tenant's sessions in the inspector.
func staffViewer(r *http.Request) (inspect.Viewer, error) {
	tenant, name := r.Header.Get("X-Tenant"), r.Header.Get("X-Staff")
	if tenant == "" || name == "" {
		return inspect.Viewer{}, errors.New("the headers X-Tenant and X-Staff are required")
	}
	return inspect.Viewer{Name: name, Labels: host.Labels{"tenant": tenant}, MayAct: true}, nil
}

// staffRequest is a request from a member of a tenant's staff.
type staffRequest struct {
	*http.Request
	host         *host.Host
	tenant, name string
}

// forStaff serves what handle returns as JSON.
func forStaff[Answer any](h *host.Host, handle func(staffRequest) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := staffRequest{Request: r, host: h, tenant: r.Header.Get("X-Tenant"), name: r.Header.Get("X-Staff")}
		if request.tenant == "" || request.name == "" {
			http.Error(w, "the headers X-Tenant and X-Staff are required", http.StatusUnauthorized)
			return
		}
		answer, err := handle(request)
		if err != nil {
			writeError(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // it fails only if the client has left
	}
}

// writeError sends an error to the client. A fault of the host goes to the log instead, because its text may hold a path or an address.
func writeError(w http.ResponseWriter, err error) {
	status, message := agui.StatusOf(err), err.Error()
	if status >= http.StatusInternalServerError {
		log.Printf("a staff request failed: %q", message)
		message = "the server failed, and its log says why"
	}
	http.Error(w, message, status)
}

// session returns the session that the path names. Another tenant's is not found.
func (r staffRequest) session() (*host.View, error) {
	id, err := host.ParseID(r.PathValue("session"))
	if err != nil {
		return nil, err
	}
	view, err := r.host.View(r.Context(), id)
	if err == nil && view.Labels()["tenant"] != r.tenant {
		return nil, &host.NotFoundError{Session: id}
	}
	return view, err
}

// decode reads a request's JSON. It refuses an unknown key, since a misspelt edit would approve the unedited call.
func decode[Body any](r staffRequest) (body Body, err error) {
	decoder := json.NewDecoder(io.LimitReader(r.Body, 64<<10))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&body); err != nil {
		return body, &host.InvalidError{Field: "the request's body", Problem: "does not fit: " + err.Error()}
	}
	return body, nil
}

type conversation struct {
	Session  host.ID                 `json:"session"`
	Customer string                  `json:"customer"`
	Preview  string                  `json:"preview"`
	Waiting  *host.ApprovalRequested `json:"waiting,omitzero"`
}

type listing struct {
	Conversations []conversation `json:"conversations"`
	Next          string         `json:"next,omitzero"` // give it as ?after= for the next page
}

func inbox(r staffRequest) (listing, error) {
	return list(r, host.Query{Waiting: true, Match: func(s host.Summary) bool { return s.ApprovalPending }})
}

func search(r staffRequest) (listing, error) {
	return list(r, host.Query{Text: r.FormValue("q"), Match: func(s host.Summary) bool { return s.Parent == host.ID{} }})
}

func list(r staffRequest, query host.Query) (listing, error) {
	query.Labels, query.Limit, query.After = host.Labels{"tenant": r.tenant}, 20, r.FormValue("after")
	page, err := r.host.Find(r.Context(), query)
	found := listing{Conversations: []conversation{}, Next: page.Next}
	for _, s := range page.Sessions {
		found.Conversations = append(found.Conversations, conversation{s.Session, s.Labels()["customer"], s.Preview, s.Approval})
	}
	return found, err
}

type decision struct {
	Approval host.ID         `json:"approval"`
	Choice   host.Choice     `json:"choice"` // allow_once or abort
	Args     json.RawMessage `json:"args"`   // if set, they replace the model's
}

// decide is safe to repeat, because its command's id derives from the approval's.
func decide(r staffRequest) (decision, error) {
	view, viewErr := r.session()
	d, bodyErr := decode[decision](r)
	if err := cmp.Or(viewErr, bodyErr); err != nil {
		return d, err
	}
	command := host.DecideApproval{Approval: d.Approval, Choice: d.Choice, Args: host.JSON(d.Args), By: r.name}
	_, err := r.host.Submit(r.Context(), view.Session, host.CommandID("decide", d.Approval.String()), command)
	return d, err
}

// note is what staff write on a conversation. It is a custom event, so neither the model nor the customer sees it.
type note struct {
	Text string `json:"text"`
	By   string `json:"by"`
}

var noteEvent = host.EventType[note]{Name: "helpdesk.noted"}

func addNote(r staffRequest) (note, error) {
	view, viewErr := r.session()
	n, bodyErr := decode[note](r)
	if err := cmp.Or(viewErr, bodyErr); err != nil {
		return n, err
	}
	n.By = r.name
	_, err := r.host.Submit(r.Context(), view.Session, host.NewID(), noteEvent.With(n))
	return n, err
}

func readNotes(r staffRequest) ([]note, error) {
	view, err := r.session()
	if err != nil {
		return nil, err
	}
	return host.Fold(r.Context(), view, noteEvent, []note{}, func(notes []note, n note) []note { return append(notes, n) })
}

// erase removes all of a customer's sessions, with their children, and returns their ids.
func erase(r staffRequest) ([]host.ID, error) {
	return r.host.EraseLabelled(r.Context(), host.Labels{"tenant": r.tenant, "customer": r.PathValue("customer")})
}

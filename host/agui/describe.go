package agui

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"github.com/refold/refold/host"
)

// threadState is what a thread's description has besides its messages.
type threadState struct {
	ThreadID   string       `json:"threadId"`
	Running    bool         `json:"running"`   // a turn is under way, and waits for nobody
	Truncated  bool         `json:"truncated"` // its first messages were pruned or evicted
	Interrupts []*interrupt `json:"interrupts"`
}

// serveThread describes a thread. It writes the messages as it reads them, so a long thread takes little memory.
func (s *handler) serveThread(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	threadID := r.PathValue("thread")
	view, err := s.thread(caller, threadID).view(r.Context())
	if err != nil {
		return err
	}
	earliest, err := view.Earliest(r.Context())
	if err != nil {
		return err
	}
	state := threadState{ThreadID: threadID, Running: view.Running() != nil, Truncated: earliest.Seq > 0, Interrupts: []*interrupt{}}
	if pending := view.Pending(); pending != nil {
		state.Running = false
		state.Interrupts = append(state.Interrupts, interruptOf(pending.Event().Fact))
	}
	stateJSON, err := json.Marshal(state)
	if err != nil {
		return err
	}

	w.Header().Set("Content-Type", "application/json")
	// The server's own buffer would make a system call of every 4 KiB.
	out := bufio.NewWriterSize(newTimedWriter(w), writeBytes)
	defer func() { _ = out.Flush() }() // it fails only if the caller has left
	fmt.Fprintf(out, `%s,"messages":[`, stateJSON[:len(stateJSON)-len("}")])
	separator := ""
	for m, err := range history(r.Context(), view, func(host.ViewEvent) bool { return false }) {
		if err == nil {
			fmt.Fprint(out, separator)
			separator, err = ",", json.NewEncoder(out).Encode(m.forWire())
		}
		if err != nil {
			s.cfg.Logger.Warn("a thread's messages were cut short", "session", view.Session, "error", err)
			panic(http.ErrAbortHandler) // the status has gone, so only a broken response can tell the client
		}
	}
	fmt.Fprintln(out, "]}")
	return nil
}

// How many threads a page of the list has.
const (
	defaultListLimit = 50
	maxListLimit     = 500
)

type threadList struct {
	Threads []listedThread `json:"threads"`
	Next    *string        `json:"next"` // the after of the next page
}

type listedThread struct {
	ThreadID  string `json:"threadId"`
	Title     string `json:"title"`
	CreatedAt string `json:"createdAt"`
	UpdatedAt string `json:"updatedAt"`
	// Interrupted says that the thread waits for an approval or an answer.
	Interrupted bool `json:"interrupted"`
}

// listThreads lists a page of the caller's threads, the most recently updated first.
func (s *handler) listThreads(w http.ResponseWriter, r *http.Request, caller host.Labels) error {
	query := host.Query{Labels: caller, Limit: defaultListLimit, After: r.URL.Query().Get("after")}
	if text := r.URL.Query().Get("limit"); text != "" {
		query.Limit, _ = strconv.Atoi(text)
		if query.Limit < 1 || query.Limit > maxListLimit {
			return badRequest("limit must be a number from 1 to %d", maxListLimit)
		}
	}
	// A session that has these labels and more is another caller's, and its id shows that.
	query.Match = func(session host.Summary) bool {
		return s.thread(caller, session.ThreadID()).session == session.Session
	}
	page, err := s.host.Find(r.Context(), query)
	if err != nil {
		return err
	}
	list := threadList{Threads: []listedThread{}}
	for _, session := range page.Sessions {
		list.Threads = append(list.Threads, listedThread{
			ThreadID: session.ThreadID(), Title: cmp.Or(session.Name, session.Preview),
			CreatedAt: session.Created.String(), UpdatedAt: session.Updated.String(), Interrupted: session.ApprovalPending || session.InputPending,
		})
	}
	if page.Next != "" {
		list.Next = &page.Next
	}
	writeJSON(w, http.StatusOK, list)
	return nil
}

package acp

import (
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/internal/adapter"
)

// longWait is the shortest wait of a whole turn that is worth a line in the transcript.
const longWait = 10 * time.Second

// sendWait shows a call's wait on that call. The wait of a whole turn is a notice, or else a thought if it is long.
func (s *session) sendWait(wait *event.WaitBegan, began event.Time) {
	text := adapter.WaitInWords(wait)
	switch {
	case wait.Item != host.ID{}:
		s.sendProgress(wait.Item, text)
	case s.server.clientShowsNotices():
		if hasNotice := wait.Failed; !hasNotice { // that of the retry
			s.sendNotice("The turn waits", text)
		}
	case wait.Due.Time().Sub(began.Time()) >= longWait:
		s.sendText(host.NewID(), event.Reasoning, text)
	}
}

// sendPresentWait shows what a session was waiting for when the client opened it, unless that is a person.
func (s *session) sendPresentWait(view *host.View) {
	wait := view.WaitingFor
	if wait.Kind == "" || view.Pending() != nil {
		return
	}
	began := &event.WaitBegan{For: wait.Kind, Due: wait.Due, Reason: wait.Reason}
	if _, isCall := s.shownCalls[wait.ID]; isCall {
		began.Item = wait.ID
	}
	s.sendWait(began, view.Updated)
}

// sendProgress replaces the text that is shown with a call which has not ended.
func (s *session) sendProgress(call host.ID, text string) {
	if _, isOpen := s.shownCalls[call]; isOpen {
		sendTextUpdate(s, newCallUpdate(call, sdk.ToolCallStatusInProgress, text))
	}
}

// sendResolution corrects a call that had ended with its outcome unknown.
func (s *session) sendResolution(resolved *event.CallResolved) {
	status := sdk.ToolCallStatusCompleted
	if resolved.Call.Standing == event.NotHappened {
		status = sdk.ToolCallStatusFailed
	}
	text := adapter.ResolutionInWords(resolved)
	update := newCallUpdate(resolved.Call.Item, status, text)
	update.Title = resolved.Call.Tool // The client may not have the call: it may be a child's, or from before a resume.
	sendTextUpdate(s, update)
	if resolved.Overrides && !s.replaying {
		s.sendNotice("A call may have happened twice", text)
	}
}

// cautionsOf returns what a person should know before they decide an approval, or "".
func cautionsOf(approval *event.ApprovalRequested) string {
	var cautions []string
	if approval.Warning != nil {
		cautions = append(cautions, approval.Warning.Text)
	}
	if approval.Due != 0 {
		cautions = append(cautions, "This request expires at "+adapter.TimeInWords(approval.Due)+".")
	}
	return strings.Join(cautions, " ")
}

func (s *session) sendNotice(title, description string) {
	if s.server.clientShowsNotices() {
		s.send(sdk.SessionUpdate{Notice: &sdk.SessionUpdateNotice{Severity: sdk.NoticeSeverityWarning, Title: title, Description: &description}})
	}
}

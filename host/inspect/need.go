package inspect

import (
	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
)

// needKind is why a session needs a person. It is also the name of the template that shows that.
type needKind string

const (
	needsApproval needKind = "approval"
	needsAnswer   needKind = "question"
	needsFinding  needKind = "unknown"
	needsRetry    needKind = "failed"
	needsModel    needKind = "retrying"
	needsHost     needKind = "stranded"
)

// need is one thing that a person should see to.
type need struct {
	Kind    needKind
	Badge   badge
	Subject host.ID // the request, call or turn, which each of its actions names
	Turn    host.ID // to look at; zero for the latest
	Since   event.Time
	Session host.Summary

	MayAct bool
	// InParent says that it is settled in the session's parent.
	InParent bool
	// Named says that it is shown away from its session's page.
	Named bool

	Prompt *host.PromptRequested
	Call   event.PastCall
}

// longRetry is the shortest wait for a retry that is worth a person's notice.
const longRetry = 5 * event.Second

func isInLongRetry(session host.Summary) bool {
	wait := session.WaitingFor
	return wait.Kind == host.ForRetry && event.Milliseconds(int64(wait.Due-wait.Began)) >= longRetry
}

// needsOf returns what a session needs. pending may be nil if its questions are not wanted.
func (v *visit) needsOf(session host.Summary, pending *host.Request) (needs []need) {
	add := func(n need) {
		n.Session, n.MayAct = session, v.viewer.MayAct
		n.InParent = isSet(session.Call) && n.Turn == fold.ChildTurnFor(session.Call)
		needs = append(needs, n)
	}
	for _, call := range session.UnknownCalls {
		add(need{Kind: needsFinding, Badge: unknownBadge, Subject: call.Item, Turn: call.Turn, Since: session.Updated, Call: call})
	}
	phase, wait := phaseBadge(session), session.WaitingFor
	switch {
	case session.Phase == host.PhaseStranded:
		add(need{Kind: needsHost, Badge: phase, Subject: session.Session, Since: session.Updated})
	case session.Approval != nil:
		add(need{Kind: needsApproval, Badge: phase, Subject: session.Approval.Approval, Turn: session.Approval.Turn, Since: wait.Began})
	case pending != nil && pending.Prompt != nil:
		add(need{Kind: needsAnswer, Badge: phase, Subject: pending.Prompt.Prompt, Turn: pending.Prompt.Turn, Since: pending.Time, Prompt: pending.Prompt})
	case session.Phase == host.PhaseFailed:
		add(need{Kind: needsRetry, Badge: phase, Subject: session.LastTurn.Turn, Turn: session.LastTurn.Turn, Since: session.Updated})
	case isInLongRetry(session):
		add(need{Kind: needsModel, Badge: phase, Subject: session.Session, Since: wait.Began})
	}
	return needs
}

// Editable returns the pending call's arguments for editing, or "" if they cannot be edited here.
func (n need) Editable() string {
	if request := n.Session.Approval; !request.Repeat && len(request.Call.Args) <= maxExcerptBytes {
		return indented(request.Call.Args)
	}
	return ""
}

// Args returns the start of the arguments of the call whose outcome is unknown.
func (n need) Args() host.JSON { return host.JSON(n.Call.Args) }

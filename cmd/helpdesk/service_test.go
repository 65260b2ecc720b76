//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/refold/refold/eventlog/postgres/pgtest"
)

const approve = `"choice":"allow_once"`

func TestAKillInTheMiddleOfARefundPaysOnce(t *testing.T) {
	t.Parallel()
	dir, b := t.TempDir(), newBank(t)
	first := start(t, dir, b)
	waiting := first.askForRefund()
	equal(t, first.decide(staff, waiting, approve), http.StatusOK)
	<-b.paid
	first.kill()
	close(b.confirm)

	next := start(t, dir, b)
	equal(t, next.decide(staff, waiting, approve), http.StatusOK) // as from staff who never saw the first answer
	contains(t, next.outcome(buyer, waiting), "unknown")
	equal(t, b.ledger(), []string{"A1 4500"})
}

func TestADeployDuringAnApprovalKeepsIt(t *testing.T) {
	t.Parallel()
	dir, b := t.TempDir(), newBank(t)
	close(b.confirm)
	first := start(t, dir, b)
	waiting := first.askForRefund()
	equal(t, waiting.Waiting.Call.Args, `{"order":"A1","cents":4500}`)
	first.beginDrain()
	first.awaitCleanExit()

	next := start(t, dir, b)
	equal(t, next.list(staff, "/inbox"), []conversation{waiting})
	equal(t, next.decide(staff, waiting, approve+`,"arguments":{"order":"A1","cents":1000}`), http.StatusBadRequest)
	equal(t, b.ledger(), nil)
	equal(t, next.decide(staff, waiting, approve+`,"args":{"order":"A1","cents":1000}`), http.StatusOK)
	contains(t, next.outcome(buyer, waiting), "1000 cents of order A1 were refunded")
	equal(t, b.ledger(), []string{"A1 1000"})
	equal(t, len(next.list(staff, "/inbox")), 0)
}

func TestTwoReplicasShareOneDatabase(t *testing.T) {
	t.Parallel()
	database, b := pgtest.Start(t).URL(), newBank(t)
	one, two := start(t, database, b), start(t, database, b)
	waiting := one.askForRefund()
	equal(t, two.list(staff, "/inbox"), []conversation{waiting})
	equal(t, two.decide(staff, waiting, approve), http.StatusOK)

	// The first replica is deployed while its refund runs. It lets the refund end, and the second finishes the turn.
	<-b.paid
	one.beginDrain()
	for status := http.StatusOK; status == http.StatusOK; {
		status = one.status(buyer, http.MethodGet, "/healthz", "")
	}
	close(b.confirm)
	one.awaitCleanExit()
	contains(t, two.outcome(buyer, waiting), "4500 cents of order A1 were refunded")
	equal(t, b.ledger(), []string{"A1 4500"})

	start(t, database, b).ok(staff, http.MethodDelete, "/customers/c-1042", "")
	equal(t, len(two.list(staff, "/search")), 0)
}

func TestEachPersonReachesOnlyWhatIsTheirs(t *testing.T) {
	t.Parallel()
	b := newBank(t)
	s := start(t, t.TempDir(), b)
	contains(t, s.chat(buyer, "Where are A1 and A2?"), `{"item":"kettle","cents":4500}, {"item":"teapot"`)
	contains(t, s.chat(otherBuyer, "Please refund A1."), "no order")
	contains(t, s.chat(southBuyer, "Please refund A1."), "no order")

	waiting := s.askForRefund()
	ownApproval := fmt.Sprintf(`{"threadId":"t","runId":"r","resume":[{"interruptId":%q,"status":"resolved","payload":{"approved":true}}]}`, waiting.Waiting.Approval)
	equal(t, s.status(buyer, http.MethodPost, "/agui", ownApproval), http.StatusForbidden)
	equal(t, s.decide(buyer, waiting, approve), http.StatusUnauthorized)
	equal(t, s.decide(southStaff, waiting, approve), http.StatusNotFound)
	equal(t, len(s.list(southStaff, "/inbox")), 0)
	equal(t, len(s.list(southStaff, "/search?q=kettle")), 0)

	equal(t, s.decide(staff, waiting, `"choice":"abort"`), http.StatusOK)
	contains(t, s.outcome(buyer, waiting), "[rejected]")
	equal(t, s.decide(staff, waiting, approve), http.StatusConflict)
	equal(t, b.ledger(), nil)
}

func TestNotesSearchAndErasure(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := start(t, dir, newBank(t))
	s.chat(otherBuyer, "Where is B1?")
	s.chat(southBuyer, "Where is S1?")
	waiting := s.askForRefund()

	notes := fmt.Sprintf("/sessions/%s/notes", waiting.Session)
	s.ok(staff, http.MethodPost, notes, `{"text":"a regular","by":"someone else"}`)
	equal(t, s.ok(staff, http.MethodGet, notes, ""), `[{"text":"a regular","by":"s-7"}]`+"\n")
	equal(t, s.status(southStaff, http.MethodGet, notes, ""), http.StatusNotFound)
	equal(t, s.status(staff, http.MethodGet, "/sessions/nonsense/notes", ""), http.StatusBadRequest)
	equal(t, strings.Contains(s.ok(buyer, http.MethodGet, "/agui/t", ""), "a regular"), false)

	// The child's session has these words too, and is not listed.
	equal(t, s.list(staff, "/search?q=WITHIN+30+days"), []conversation{waiting})
	equal(t, s.status(staff, http.MethodGet, "/search?after=nonsense", ""), http.StatusBadRequest)

	var erased []string
	equal(t, json.Unmarshal([]byte(s.ok(staff, http.MethodDelete, "/customers/c-1042", "")), &erased), nil)
	equal(t, len(erased), 2)
	equal(t, s.list(staff, "/search")[0].Customer, "c-2077")
	equal(t, s.list(southStaff, "/search")[0].Customer, "c-1042")
	equal(t, filesHolding(dir, "lamp") > 0, true)
	equal(t, filesHolding(dir, "came broken")+filesHolding(dir, "within 30 days"), 0)
}

func filesHolding(dir, text string) (count int) {
	files := os.DirFS(dir)
	_ = fs.WalkDir(files, ".", func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := fs.ReadFile(files, path); strings.Contains(string(data), text) {
			count++
		}
		return nil
	})
	return count
}

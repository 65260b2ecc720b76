package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/agent"
	"github.com/refold/refold/host/runner/agent/agenttest"
)

type buildArgs struct {
	Branch string `json:"branch"`
}

// build is a job of a CI service, which hands Session and Key back with its result.
type build struct {
	Branch       string
	Session, Key host.ID
}

type ciService struct{ builds chan build }

func (ci ciService) start(_ context.Context, job build) error {
	ci.builds <- job
	return nil
}

func (ci ciService) runTests(ctx context.Context, args buildArgs) (string, error) {
	call := agent.CallFrom(ctx)
	if err := ci.start(ctx, build{Branch: args.Branch, Session: call.Session, Key: call.Key}); err != nil {
		return "", err
	}
	return "", agent.Defer(time.Hour)
}

func buildFinished(ctx context.Context, h *host.Host, job build, result string) error {
	id := host.CommandID("build finished", job.Key.String())
	_, err := h.Submit(ctx, job.Session, id, host.CompleteCall{Call: job.Key, Result: result})
	return err
}

// onePrompt starts a turn in which the model makes one call, and then repeats its result.
func onePrompt(t *testing.T, tool agent.Tool, args string) (h *agenttest.Host, session, turn host.ID) {
	a := scripted(tool, agenttest.Call(tool.Name, args))
	h = agenttest.NewHost(t, host.Config{NewRunner: a.New, Approval: host.Policy{Allow: []string{tool.Name}}})
	session = h.NewSession(nil)
	return h, session, h.Prompt(session, "Go on.")
}

func TestAJobCallsBackAfterADeploy(t *testing.T) {
	ci := ciService{make(chan build, 1)}
	h, session, turn := onePrompt(t, agent.Func("run_tests", "Runs a branch's tests.", ci.runTests), `{"branch":"main"}`)
	job := <-ci.builds
	h.Restart()
	for range 2 { // The service delivers its result at least once.
		equal(t, buildFinished(t.Context(), h.Host, job, "42 passed"), nil)
	}
	equal(t, h.Result(session, turn).Answer, "42 passed")

	job.Key = host.NewID()
	refusal, _ := errors.AsType[*host.CallError](buildFinished(t.Context(), h.Host, job, "forged"))
	equal(t, refusal.Problem, host.CallNotFound)
}

func TestATestPlaysTheJob(t *testing.T) {
	ci := ciService{make(chan build, 2)}
	h, session, turn := onePrompt(t, agent.Func("run_tests", "Runs a branch's tests.", ci.runTests), `{"branch":"main"}`)

	h.Complete(session, h.Waiting(session).ID, "42 passed")
	equal(t, h.Result(session, turn).Answer, "42 passed")

	turn = h.Prompt(session, "Again.")
	h.Waiting(session)
	h.Advance(time.Hour) // This time the job never answers.
	contains(t, h.Result(session, turn).Answer, "outcome is unknown")
}

type pauseArgs struct {
	Minutes uint8 `json:"minutes"`
}

var pause = agent.Func("pause", "Waits before you look again.", func(_ context.Context, args pauseArgs) (string, error) {
	return "", agent.Sleep(time.Duration(args.Minutes) * time.Minute)
}, agent.ReadOnly)

func TestASleepOutlastsACrashAndEndsEarlyAtASteer(t *testing.T) {
	h, session, turn := onePrompt(t, pause, `{"minutes":10}`)
	h.Waiting(session)
	h.Crash()
	h.Restart()
	h.Advance(10 * time.Minute)
	contains(t, h.Result(session, turn).Answer, "The wait is over")

	turn = h.Prompt(session, "Again.")
	h.Waiting(session)
	h.Do(session, host.Steer{Turn: turn, Input: host.Input{Text: "It is back."}})
	h.Waiting(session) // The scripted model pauses again at each message.
	contains(t, h.Calls(session)[1].Text, "ended early")
}

type rollBackArgs struct {
	Service     string `json:"service"`
	Environment string `json:"environment"`
}

func rollBack(_ context.Context, args rollBackArgs) (string, error) {
	return "rolled back " + args.Service, nil
}

var rollBackTool = agent.Func("roll_back", "Rolls a service back.", rollBack,
	agent.AskIf(func(args rollBackArgs) bool { return args.Environment == "production" }),
	agent.ApprovalTimeout(15*time.Minute))

func TestAnApprovalExpires(t *testing.T) {
	h, session, turn := onePrompt(t, rollBackTool, `{"service":"cart","environment":"production"}`)
	h.Pending(session)
	h.Restart()
	h.Advance(15 * time.Minute)
	contains(t, h.Result(session, turn).Answer, "[rejected]", "expired")
}

func startNightlyReport(ctx context.Context, h *host.Host, now time.Time) (host.Ack, error) {
	key := host.CommandID("nightly report", now.UTC().Format(time.DateOnly))
	session, err := h.Create(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Command: key}})
	if err != nil {
		return host.Ack{}, err
	}
	return h.Submit(ctx, session, host.CommandID("prompt"), host.StartTurn{Input: host.Input{Text: "Write the nightly report."}})
}

// Every replica's scheduler fires, and one turn runs.
func Example_nightlyTurn() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "refold"))
	defer os.RemoveAll(dir)
	reporter := agent.Agent{Model: agenttest.Script(agenttest.Say("All quiet."))}
	midnight := time.Date(2030, time.January, 31, 0, 0, 0, 0, time.UTC)
	for replica := range 3 {
		h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: reporter.New, Pool: "reports"}))
		defer h.Close(ctx)
		ack := must(startNightlyReport(ctx, h, midnight.Add(time.Duration(replica)*time.Second)))
		fmt.Println("started it:", !ack.Replayed)
	}
	// Output:
	// started it: true
	// started it: false
	// started it: false
}

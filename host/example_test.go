package host_test

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/host"
)

// must stands in for an embedder's error handling.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A session runs a turn, its host goes away, and a second host resumes it. The
// retried command gets its first answer, and the runner is not called again.
func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "refold"))
	defer os.RemoveAll(dir)

	shout := host.StepFunc(func(_ context.Context, step *host.Step) (host.Reply, error) {
		fmt.Println("model called")
		step.Say(strings.ToUpper(step.Input[0].Text))
		return host.Reply{}, nil
	})
	config := host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: shout.New}
	id, hello := host.NewID(), host.StartTurn{Input: host.Input{Text: "hello"}}

	first := must(host.New(config))
	session := must(first.Start(ctx, host.StartOptions{}))
	ack := must(session.Submit(ctx, id, hello))
	fmt.Println(must(session.Await(ctx, ack.Subject)).Answer)
	_ = first.Close(ctx)

	second := must(host.New(config))
	defer second.Close(ctx)
	session = must(second.Resume(ctx, session.ID(), host.OpenOptions{}))
	ack = must(session.Submit(ctx, id, hello))
	fmt.Println(must(session.Await(ctx, ack.Subject)).Answer, "replayed:", ack.Replayed)
	// Output:
	// model called
	// HELLO
	// HELLO replayed: true
}

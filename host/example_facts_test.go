package host_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/refold/refold/eventlog/disk"
	"github.com/refold/refold/eventlog/ring"
	"github.com/refold/refold/fold"
	"github.com/refold/refold/host"
	"github.com/refold/refold/host/runner/echo"
)

// To assert a fact, read it and compare. Read takes no lease, so this can come before the open.
func ExampleHost_Read_assert() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "refold"))
	defer os.RemoveAll(dir)
	h := must(host.New(host.Config{Store: must(disk.New(dir, disk.Options{})), NewRunner: echo.New}))
	defer h.Close(ctx)
	id := must(h.Start(ctx, host.StartOptions{})).ID()

	if dialect := must(h.Read(ctx, id)).RlmSessionConfig().Dialect; dialect == nil || *dialect != fold.TypeScript {
		fmt.Println("this service needs a TypeScript session")
	}
	// Output: this service needs a TypeScript session
}

// To prefer a value, write it if it is unset, and accept the conflict if it is not.
func ExampleSetFactsIfUnset_prefer() {
	ctx := context.Background()
	h := must(host.New(host.Config{Store: ring.New(1 << 20), NewRunner: echo.New}))
	defer h.Close(ctx)
	session := must(h.Start(ctx, host.StartOptions{}))

	for _, kind := range []fold.TerminationKind{fold.FinishRequired, fold.Natural} {
		preferred := host.RlmSessionConfig{Termination: &fold.Termination{Kind: kind}}
		_, err := session.Submit(ctx, host.NewID(), host.SetFactsIfUnset{Plugins: preferred.Options()})
		var conflict *host.RlmSessionConfigConflict
		if errors.As(err, &conflict) {
			fmt.Println(conflict.Fact, "stays", conflict.Recorded.Termination.Kind)
		} else if err == nil {
			fmt.Println("pinned", kind)
		}
	}
	// Output:
	// pinned finishRequired
	// termination stays finishRequired
}

// An embedder's own fact is stated in the same options, and has the same guard.
func ExamplePluginOptions() {
	ctx := context.Background()
	h := must(host.New(host.Config{Store: ring.New(1 << 20), NewRunner: echo.New}))
	defer h.Close(ctx)

	provider := fold.Fact[string]{Plugin: "acme", Name: "provider"}
	session := must(h.Start(ctx, host.StartOptions{OpenOptions: host.OpenOptions{Plugins: host.PluginOptions{
		provider.Plugin:  provider.Is("eu-west"),
		fold.RlmPluginID: host.RlmSessionConfig{Dialect: new(fold.TypeScript)}.Facts(),
	}}}))
	fmt.Println(*provider.In(session.Summary().Pins))

	_, err := session.Submit(ctx, host.NewID(), host.SetFactsIfUnset{Plugins: host.PluginOptions{provider.Plugin: provider.Is("us-east")}})
	var conflict *fold.FactConflict
	if errors.As(err, &conflict) {
		fmt.Println(conflict.Recorded, "cannot become", conflict.Requested)
	}
	// Output:
	// eu-west
	// "eu-west" cannot become "us-east"
}

package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/schollz/progressbar/v3"

	"github.com/refold/refold/host"
	"github.com/refold/refold/host/archive"
)

type importCmd struct {
	File     string `arg:"" help:"What refold export wrote, or - for stdin."`
	Continue bool   `help:"Let unfinished turns go on. Do that only if the exported session has not run since, or it may repeat an effect."`
	JSON     bool   `help:"Print the result as JSON."`
}

func (*importCmd) Help() string {
	return "The session and its children keep their ids. It is stored whole or not at all, and never replaces one. A turn that was unfinished at the export ends.\n\nExample:\n\n\trefold import release-notes.jsonl"
}

// sessionResult is the result of a command that makes a session.
type sessionResult struct {
	Session host.ID `json:"sessionId"`
}

func (c *importCmd) Run(ctx context.Context, a *app) error {
	st, err := a.newStoreHost(host.Config{})
	if err != nil {
		return err
	}
	file, size := os.Stdin, int64(-1)
	if c.File != "-" {
		file, err = os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		size = info.Size()
	}
	var options []host.ImportOption
	if c.Continue {
		options = append(options, host.ContinueTurns)
	}
	bar := newProgressBar(size, "importing", progressbar.OptionShowBytes(true))
	id, err := archive.Import(ctx, st.Host, cancellableReader(ctx, io.TeeReader(file, bar)), options...)
	_ = bar.Finish()
	if err != nil {
		return fmt.Errorf("%s was not imported: %w", c.File, err)
	}
	return a.report(c.JSON, sessionResult{id}, "%s", id)
}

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
	File string `arg:"" help:"What refold export wrote, or - for stdin."`
	JSON bool   `help:"Print the result as JSON."`
}

func (*importCmd) Help() string {
	return "The session keeps its id. It is stored whole or not at all, and never replaces one.\n\nExample:\n\n\trefold import release-notes.jsonl"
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
	bar := newProgressBar(size, "importing", progressbar.OptionShowBytes(true))
	id, err := archive.Import(ctx, st.Host, cancellableReader(ctx, io.TeeReader(file, bar)))
	_ = bar.Finish()
	if err != nil {
		return fmt.Errorf("%s was not imported: %w", c.File, err)
	}
	return a.report(c.JSON, sessionResult{id}, "%s", id)
}

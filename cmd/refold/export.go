package main

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/schollz/progressbar/v3"

	"github.com/refold/refold/host/archive"
)

type exportCmd struct {
	sessionArg
	Markdown bool `xor:"format" help:"Write the transcript for reading. That cannot be imported."`
	JSON     bool `xor:"format" help:"Write JSON Lines, which is the default."`
}

func (*exportCmd) Help() string {
	return "From the JSON Lines, refold import gives back the same events, cursors, pins and ledger, of the session and its children. They include pruned turns for as long as the model's context needs them.\n\n" +
		"Example:\n\n\trefold export release-notes > release-notes.jsonl"
}

func (c *exportCmd) Run(ctx context.Context, a *app) error {
	view, err := c.read(ctx, a)
	if err != nil {
		return err
	}
	if c.Markdown {
		a.printf("# Refold session\n\n")
		return writeTranscript(ctx, view, markdown{a})
	}
	if isTerminal(os.Stdout) {
		return archive.Export(ctx, a.safeStdout(), view)
	}
	bar := newProgressBar(-1, "exporting", progressbar.OptionShowBytes(true))
	defer func() { _ = bar.Finish() }()
	return archive.Export(ctx, io.MultiWriter(a.safeStdout(), bar), view)
}

// markdown puts all stored text in code, where no renderer reads markup or HTML.
type markdown struct{ *app }

// fence returns a run of backticks that is longer than any in text, and has at least minLength.
func fence(text string, minLength int) string {
	longest, run := 0, 0
	for _, r := range text {
		if r == '`' {
			run++
		} else {
			run = 0
		}
		longest = max(longest, run)
	}
	return strings.Repeat("`", max(minLength, longest+1))
}

func (m markdown) fact(name, value string) {
	m.printf("- %s: %s %s %[2]s\n", name, fence(value, 1), value)
}
func (m markdown) turn(title string) { m.printf("\n## %s\n", title) }
func (m markdown) note(text string)  { m.item("note", text) }

func (m markdown) item(title string, texts ...string) {
	m.printf("\n**%s**\n", title)
	for _, text := range texts {
		m.printf("\n%stext\n%s\n%[1]s\n", fence(text, 3), strings.TrimRight(text, "\r\n"))
	}
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/refold/refold/eventlog/event"
	"github.com/refold/refold/host"
)

type lsCmd struct {
	Search string `placeholder:"TEXT" help:"Only sessions whose name or first prompt contains this, in any letter case."`
	JSON   bool   `help:"Print one JSON object a line."`
}

func (*lsCmd) Help() string { return "Example:\n\n\trefold ls --search release" }

type lsRow struct {
	Session    host.ID `json:"sessionId"`
	Name       string  `json:"name,omitzero"`
	Preview    string  `json:"firstUserPrompt,omitzero"`
	Turns      int     `json:"turnCount"`
	Created    string  `json:"createdAt,omitzero"`
	Updated    string  `json:"updatedAt,omitzero"`
	Size       int64   `json:"sizeBytes"`
	Unreadable bool    `json:"unreadable"`
	Error      string  `json:"error,omitzero"`
}

func (c *lsCmd) Run(ctx context.Context, a *app) error {
	st, err := a.stored(host.Config{})
	if err != nil {
		return err
	}
	sessions, err := spin("listing", func() ([]host.Listing, error) { return c.list(ctx, st) })
	if err != nil {
		return err
	}
	if len(sessions) == 0 && !c.JSON {
		a.notef("no sessions found in %s", st.store.Dir())
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	if !c.JSON {
		fmt.Fprintln(table, "ID\tTURNS\tUPDATED\tSIZE\tNAME OR FIRST PROMPT")
	}
	for _, s := range sessions {
		row := lsRow{s.Session, s.Name, s.Preview, s.Turns, s.Created.String(), s.Updated.String(), st.store.Size(s.Session), false, ""}
		turns, age, title := fmt.Sprint(s.Turns), humanize.Time(s.Updated.Time()), oneLine(cmp.Or(s.Name, s.Preview), 60)
		if s.Err != nil {
			row.Created, row.Updated, row.Unreadable, row.Error = "", "", true, s.Err.Error()
			turns, age, title = "-", "-", "(unreadable: see refold verify)"
		}
		if !c.JSON {
			fmt.Fprintf(inert{table}, "%s\t%s\t%s\t%s\t%s\n", s.Session, turns, age, humanize.IBytes(uint64(row.Size)), title)
		} else if err := a.printJSON(row); err != nil {
			return err
		}
	}
	return table.Flush()
}

func (c *lsCmd) list(ctx context.Context, st stored) ([]host.Listing, error) {
	sessions, err := st.List(ctx)
	if err != nil || c.Search == "" {
		return sessions, err
	}
	fold := func(text string) string { return norm.NFC.String(cases.Fold().String(text)) }
	wanted := fold(c.Search)
	var found []host.Listing
	for _, s := range sessions {
		if strings.Contains(fold(s.Name), wanted) || strings.Contains(fold(s.Preview), wanted) ||
			s.PreviewCut && strings.Contains(fold(firstPrompt(ctx, st, s.Session)), wanted) {
			found = append(found, s)
		}
	}
	return found, ctx.Err()
}

// firstPrompt returns all of what a preview is the start of, or "" if that is no longer there.
func firstPrompt(ctx context.Context, st stored, id host.ID) string {
	view, err := st.Read(ctx, id)
	if err != nil {
		return ""
	}
	for e, err := range view.After(ctx, host.Cursor{}) {
		if err != nil {
			break
		}
		if item, ok := e.Fact.(*event.ItemEnded); ok && item.Type == event.UserMessage && strings.TrimSpace(cmp.Or(item.Display, item.Text)) != "" {
			return cmp.Or(item.Display, item.Text)
		}
	}
	return ""
}

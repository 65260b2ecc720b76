package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func TestAPageKeepsWhatWasNotMeasured(t *testing.T) {
	const (
		head     = "Text.\n\n<!-- Ratios: turns -->\n| Measure | Medians | Ratio (range) |\n| --- | --- | --- |\n"
		small    = "| Small: Refold against DBOS | 1 / 1 | **1x** |\n"
		large    = "| Large: Refold against DBOS | 2 / 1 | **2x** |\n"
		newLarge = "| Large: Refold against Restate | 3 / 1 | **3x** |\n"
		tail     = "\n<!-- Other -->\n| Kept |\n| --- |\n"
	)
	for filter, want := range map[string]string{"": head + newLarge + tail, "^Large": head + small + newLarge + tail} {
		path := filepath.Join(t.TempDir(), "page.md")
		if err := os.WriteFile(path, []byte(head+small+large+tail), 0o644); err != nil {
			t.Fatal(err)
		}
		s := &suite{filter: regexp.MustCompile(filter), rows: map[*table][][]string{}}
		s.addRow(ratiosOf(part{name: "turns"}), "Large: Refold against Restate", "3 / 1", "**3x**")
		s.addRow(&table{"Not on the page", []string{"Left out"}}, "4")
		if err := s.updatePage(path); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(path); err != nil || string(got) != want {
			t.Errorf("with -rows %q the page is %q, %v; want %q", filter, got, err, want)
		}
	}
}

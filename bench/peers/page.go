package main

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
)

// updatePage puts what was measured into a Markdown page. A table goes under the comment that has
// its title, and a chart into a file beside the page. A run of some rows changes only their ratios.
func (s *suite) updatePage(path string) error {
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	isWhole := s.filter.String() == ""
	for _, t := range s.tables {
		comment := "<!-- " + t.title + " -->\n"
		page = regexp.MustCompile(regexp.QuoteMeta(comment)+`(\|.*\n)*`).ReplaceAllFunc(page, func(old []byte) []byte {
			switch {
			case isWhole:
				return []byte(comment + t.markdown(s.rows[t]))
			case t.hasRatios():
				return []byte(comment + t.markdown(withRatios(rowsOf(string(old)), s.rows[t])))
			}
			return old
		})
	}
	err = os.WriteFile(path, page, 0o644)
	if !isWhole {
		return err
	}
	for name, c := range s.charts {
		err = errors.Join(err, os.WriteFile(strings.TrimSuffix(path, ".md")+"-"+name+".svg", c.svg(), 0o644))
	}
	return err
}

// rowsOf returns the rows of a table that follows a comment.
func rowsOf(text string) (rows [][]string) {
	const linesAbove = 3 // the comment, the header and the rule
	lines := slices.Collect(strings.Lines(text))
	for _, line := range lines[min(linesAbove, len(lines)):] {
		rows = append(rows, strings.Split(strings.Trim(line, "| \n"), " | "))
	}
	return rows
}

// withRatios returns the old rows and the new ones. A new row replaces an old one of the same measure, even against another peer.
func withRatios(old, measured [][]string) [][]string {
	subject := func(row []string) string {
		ours, _, _ := strings.Cut(row[0], " against ")
		return ours
	}
	isOutdated := func(row []string) bool {
		return slices.ContainsFunc(measured, func(newer []string) bool { return subject(newer) == subject(row) })
	}
	return append(slices.DeleteFunc(old, isOutdated), measured...)
}

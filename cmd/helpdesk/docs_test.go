package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("../..")

	goBlock      = regexp.MustCompile("(?s)```go\\s(.*?)```")
	anyBlock     = regexp.MustCompile("(?s)```.*?```")
	link         = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\w -]`)
)

// readFiles returns the text of each file of the repository whose path matches a pattern.
func readFiles(t *testing.T, pattern string) map[string]string {
	wanted, texts := regexp.MustCompile(pattern), map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "node_modules", "testdata"}, entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case !wanted.MatchString(name):
			return nil
		}
		data, err := fs.ReadFile(repository, name)
		texts[name] = string(data)
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d files like %s: %v", len(texts), pattern, err)
	}
	return texts
}

// Each Go block of each page must be part of an example, or of one of the two example services.
func TestTheDocsQuoteTestedCode(t *testing.T) {
	withoutLayout := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var tested []string
	for _, code := range readFiles(t, `/example\w*_test\.go$|^cmd/(helpdesk|oncall)/\w+\.go$`) {
		tested = append(tested, withoutLayout(code))
	}
	for page, text := range readFiles(t, `\.md$`) {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			quoted := withoutLayout(block[1])
			if !slices.ContainsFunc(tested, func(code string) bool { return strings.Contains(code, quoted) }) {
				t.Errorf("%s has a block that no tested file has:\n%s", page, block[1])
			}
		}
	}
}

func TestTheDocsLinkToWhatExists(t *testing.T) {
	pages := readFiles(t, `\.md$`)
	for page, text := range pages {
		for _, found := range link.FindAllStringSubmatch(anyBlock.ReplaceAllString(text, ""), -1) {
			if strings.Contains(found[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(found[1], "#")
			target := page
			if file != "" {
				target = path.Join(path.Dir(page), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s: %v", page, found[1], err)
			} else if anchor != "" && !slices.Contains(anchorsOf(pages[target]), anchor) {
				t.Errorf("%s links to %s, which is no heading", page, found[1])
			}
		}
	}
}

// anchorsOf names a page's headings as GitHub does.
func anchorsOf(page string) []string {
	var anchors []string
	for _, found := range heading.FindAllStringSubmatch(anyBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return anchors
}

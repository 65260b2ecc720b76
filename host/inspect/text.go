package inspect

import (
	"bytes"
	"fmt"
	"html/template"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/util"

	"github.com/refold/refold/eventlog/event"
)

// maxExcerptBytes is the most of one text that a page holds.
const maxExcerptBytes = 16 << 10

// excerpt is the start of a text.
type excerpt struct {
	Text string
	Size int // of the whole
}

// excerptOf keeps none of a long text's memory.
func excerptOf(text string) excerpt {
	return excerpt{Text: strings.Clone(event.Cut(text, maxExcerptBytes)), Size: len(text)}
}

func (e excerpt) IsCut() bool { return len(e.Text) < e.Size }

// revealed writes as JSON's escapes the characters that cannot be seen, or that reorder others. An approver must read what will run.
func revealed(text string) string {
	var shown strings.Builder
	for _, r := range text {
		isHidden := unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
		if !isHidden || r == '\n' || r == '\t' {
			shown.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&shown, `\u%04x`, unit)
		}
	}
	return shown.String()
}

// markdownConverter has no parser of HTML, which therefore stays text, and it fetches no image.
var markdownConverter = sync.OnceValue(func() goldmark.Markdown {
	blocks := []parser.BlockParser{
		parser.NewSetextHeadingParser(), parser.NewThematicBreakParser(), parser.NewListParser(), parser.NewListItemParser(),
		parser.NewCodeBlockParser(), parser.NewATXHeadingParser(), parser.NewFencedCodeBlockParser(), parser.NewBlockquoteParser(), parser.NewParagraphParser(),
	}
	inlines := []parser.InlineParser{parser.NewCodeSpanParser(), parser.NewLinkParser(), parser.NewEmphasisParser()}
	return goldmark.New(
		goldmark.WithParser(parser.NewParser(parser.WithBlockParsers(inOrder(blocks)...), parser.WithInlineParsers(inOrder(inlines)...))),
		goldmark.WithExtensions(extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignAttribute)), extension.Strikethrough),
		goldmark.WithRendererOptions(renderer.WithNodeRenderers(util.Prioritized(addressesAsText{}, 0))),
	)
})

func inOrder[Parser any](parsers []Parser) (prioritized []util.PrioritizedValue) {
	for i, p := range parsers {
		prioritized = append(prioritized, util.Prioritized(p, i))
	}
	return prioritized
}

// addressesAsText writes a link or an image as its text and then its address, so that a model cannot disguise where one leads.
type addressesAsText struct{}

func (addressesAsText) RegisterFuncs(register renderer.NodeRendererFuncRegisterer) {
	write := func(w util.BufWriter, _ []byte, node ast.Node, entering bool) (ast.WalkStatus, error) {
		var address []byte
		switch node := node.(type) {
		case *ast.Link:
			address = node.Destination
		case *ast.Image:
			address = node.Destination
		}
		if !entering {
			fmt.Fprintf(w, ` <span class="address">(%s)</span>`, util.EscapeHTML(address))
		}
		return ast.WalkContinue, nil
	}
	register.Register(ast.KindLink, write)
	register.Register(ast.KindImage, write)
}

// isFitForMarkdown reports whether rendering a text costs about what its length does. Each line is
// carried through every list and quote that is open, and each row of a table is filled up to its last column.
func isFitForMarkdown(text string) bool {
	const maxWidth, maxGrowth = 100, 4
	var lines, width int // the most columns or levels that one line can open
	for line := range strings.Lines(text) {
		markers := line[:len(line)-len(strings.TrimLeft(line, "|:>-*+.)0123456789 \t"))]
		lines, width = lines+1, max(width, strings.Count(markers, "|"), strings.Count(markers, ">"), len(strings.Fields(markers)))
	}
	return width <= maxWidth && lines*width <= maxGrowth*len(text)
}

func markdown(text string) (template.HTML, error) {
	var html bytes.Buffer
	err := markdownConverter().Convert([]byte(text), &html)
	return template.HTML(html.String()), err
}

package main

import (
	"bytes"
	"fmt"

	"github.com/refold/refold/bench"
)

// The chart is a panel of bars for each shape, two to a row. Sizes are in pixels.
const (
	margin      = 24
	titleHeight = 56
	labelWidth  = 190
	barsWidth   = 200
	panelWidth  = labelWidth + barsWidth + 64
	barPitch    = 22
)

// chart draws the median rates as SVG.
func (t ackTable) chart() []byte {
	panelHeight := (len(charted) + 2) * barPitch
	width, height := 2*margin+2*panelWidth, margin+titleHeight+(len(shapes)+1)/2*panelHeight
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#24292f">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	text(&svg, margin, margin+8, `font-size="16" font-weight="bold"`, fmt.Sprintf("Durable acks a second, %d-byte commands", bench.CommandBytes))
	text(&svg, margin, margin+28, `fill="#57606a"`, "Medians of interleaved runs. Longer is better. Each panel has its own scale.")
	for i, shape := range shapes {
		t.panel(&svg, shape, margin+i%2*panelWidth, margin+titleHeight+i/2*panelHeight)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (t ackTable) panel(svg *bytes.Buffer, shape bench.Shape, x, y int) {
	var fastest float64
	for _, c := range charted {
		fastest = max(fastest, t[shape][c].rate.median())
	}
	text(svg, x+labelWidth, y+8, `font-size="13" font-weight="bold"`, shapeName(shape))
	for _, c := range charted {
		y += barPitch
		rate, color := t[shape][c].rate.median(), "#afb8c1"
		if c == refold {
			color = "#0969da"
		}
		length := max(1, int(barsWidth*rate/fastest))
		text(svg, x+labelWidth-8, y+8, `text-anchor="end"`, c.name)
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>`+"\n", x+labelWidth, y-4, length, color)
		text(svg, x+labelWidth+length+6, y+8, `fill="#57606a"`, perSecond(rate))
	}
}

func text(svg *bytes.Buffer, x, y int, attributes, content string) {
	fmt.Fprintf(svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, content)
}

package main

import (
	"bytes"
	"fmt"
)

// chart is rates, as panels of bars.
type chart struct {
	title  string
	panels []panel
}

// panel is one load. It has a scale of its own.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	name string
	rate float64
}

// Panels are drawn two to a row. Sizes are in pixels.
const (
	margin      = 24
	titleHeight = 56
	labelWidth  = 150
	barsWidth   = 200
	panelWidth  = labelWidth + barsWidth + 64
	barPitch    = 22
)

// svg draws a chart whose panels all have the same number of bars.
func (c chart) svg() []byte {
	panelHeight := (len(c.panels[0].bars) + 2) * barPitch
	width, height := 2*margin+2*panelWidth, margin+titleHeight+(len(c.panels)+1)/2*panelHeight
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#24292f">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%d" height="%d" fill="#fff"/>`+"\n", width, height)
	text(&svg, margin, margin+8, `font-size="16" font-weight="bold"`, c.title)
	text(&svg, margin, margin+28, `fill="#57606a"`, "Medians of interleaved runs. Longer is better. Each panel has its own scale.")
	for i, p := range c.panels {
		p.draw(&svg, margin+i%2*panelWidth, margin+titleHeight+i/2*panelHeight)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func (p panel) draw(svg *bytes.Buffer, x, y int) {
	var fastest float64
	for _, b := range p.bars {
		fastest = max(fastest, b.rate)
	}
	text(svg, x+labelWidth, y+8, `font-size="13" font-weight="bold"`, p.title)
	for _, b := range p.bars {
		y += barPitch
		color := "#afb8c1"
		if b.name == refold.name {
			color = "#0969da"
		}
		length := max(1, int(barsWidth*b.rate/fastest))
		text(svg, x+labelWidth-8, y+8, `text-anchor="end"`, b.name)
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="16" fill="%s"/>`+"\n", x+labelWidth, y-4, length, color)
		text(svg, x+labelWidth+length+6, y+8, `fill="#57606a"`, perSecond(b.rate))
	}
}

func text(svg *bytes.Buffer, x, y int, attributes, content string) {
	fmt.Fprintf(svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, content)
}

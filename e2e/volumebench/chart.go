package main

import (
	"fmt"
	"html"
	"strings"
)

const (
	labelWidth = 240
	panelWidth = 300
	barWidth   = panelWidth - 80 // the rest is for the figure
	barHeight  = 13
	rowHeight  = 40
	headHeight = 76

	resticColour, cisternColour = "#9aa4ae", "#0b6fb8"
)

// chart draws the time and the bytes stored for each comparison, in two panels.
func chart(comparisons []comparison, sizeMiB int64) string {
	var svg strings.Builder
	text := func(x, y int, attributes, content string) {
		fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	bar := func(x, y, width int, colour, label string) {
		fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\" fill=\"%s\"/>\n", x, y, max(width, 1), barHeight, colour)
		text(x+width+6, y+barHeight-2, `font-size="12"`, label)
	}
	width, height := labelWidth+2*panelWidth, headHeight+rowHeight*len(comparisons)
	title := fmt.Sprintf("Backups of a %g GiB volume to MinIO: shorter is better", float64(sizeMiB)/1024)
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d" role="img" `+
		`font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n<title>%s</title>\n"+
		`<rect width="100%%" height="100%%" rx="6" fill="#fff"/>`+"\n", width, height, title)
	text(12, 26, `font-size="15" font-weight="bold"`, title)
	bar(width-210, 14, barHeight, resticColour, "restic 0.18")
	bar(width-100, 14, barHeight, cisternColour, "Cistern")
	for i, c := range comparisons {
		text(12, headHeight+i*rowHeight+barHeight+5, "", c.name)
	}

	for i, panel := range []struct {
		title, format string
		value         func(measurement) float64
	}{
		{"Time", "%.1f s", func(m measurement) float64 { return m.seconds }},
		{"Stored", "%.0f MiB", func(m measurement) float64 { return ratio(m.stored, mib) }},
	} {
		x, longest := labelWidth+i*panelWidth, 0.0
		text(x, headHeight-14, `font-weight="bold"`, panel.title)
		for _, c := range comparisons {
			longest = max(longest, panel.value(c.restic), panel.value(c.cistern))
		}
		for row, c := range comparisons {
			draw := func(y int, m measurement, colour string) {
				if value := panel.value(m); value > 0 {
					bar(x, headHeight+row*rowHeight+y, int(value/longest*barWidth), colour, fmt.Sprintf(panel.format, value))
				}
			}
			draw(0, c.restic, resticColour)
			draw(barHeight+2, c.cistern, cisternColour)
		}
	}
	return svg.String() + "</svg>\n"
}

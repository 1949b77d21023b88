// Package reference writes the manual's generated pages from the program itself.
package reference

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/cistern-storage/cistern/cli/internal/usage"
	"github.com/cistern-storage/cistern/deploy"
)

// Command returns the hidden command that `make generate` runs.
func Command() *cobra.Command {
	return &cobra.Command{
		Use:    "reference FOLDER",
		Short:  "Write commands.md and api.md",
		Hidden: true,
		Args:   usage.Arguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			crds, err := deploy.CRDs()
			if err != nil {
				return err
			}
			return errors.Join(
				os.WriteFile(filepath.Join(args[0], "commands.md"), []byte(commandsPage(cmd.Root())), 0o644),
				os.WriteFile(filepath.Join(args[0], "api.md"), []byte(apiPage(crds)), 0o644))
		},
	}
}

// page is a Markdown document.
type page struct{ strings.Builder }

func newPage(title, source string) *page {
	p := &page{}
	fmt.Fprintf(p, "<!-- Written by `make generate` from %s. Do not edit. -->\n", source)
	p.block("# " + title)
	return p
}

// block adds a heading or a paragraph.
func (p *page) block(text string) { p.WriteString("\n" + text + "\n") }

// table adds a table, unless it has no rows.
func (p *page) table(rows [][]string, headings ...string) {
	if len(rows) == 0 {
		return
	}
	p.block("| " + strings.Join(headings, " | ") + " |\n" + strings.Repeat("|---", len(headings)) + "|")
	for _, row := range rows {
		for _, cell := range row {
			p.WriteString("| " + strings.ReplaceAll(prose(strings.Join(strings.Fields(cell), " ")), "|", `\|`) + " ")
		}
		p.WriteString("|\n")
	}
}

// prose keeps a placeholder in angle brackets from being taken for HTML.
func prose(text string) string { return strings.ReplaceAll(text, "<", "&lt;") }

func code(text string) string { return "`" + text + "`" }

func link(heading string) string {
	return "[" + heading + "](#" + strings.ToLower(strings.ReplaceAll(heading, " ", "-")) + ")"
}

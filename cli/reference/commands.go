package reference

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var indentation = regexp.MustCompile(`(?m)^  `)

func commandsPage(root *cobra.Command) string {
	p := newPage("Commands", "the program's own help")
	p.block("Results go to standard output, and progress and notes to standard error. A failure exits with status 1.\n" +
		"Every command also runs as `kubectl cistern`: see [operations](operations.md#the-kubectl-plugin).")
	p.subcommands(root)
	for _, cmd := range listed(root) {
		p.command(cmd, "##")
	}
	return p.String()
}

func listed(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(c *cobra.Command) bool { return !c.IsAvailableCommand() })
}

func (p *page) subcommands(cmd *cobra.Command) {
	var rows [][]string
	for _, child := range listed(cmd) {
		rows = append(rows, []string{link(child.CommandPath()), child.Short})
	}
	p.table(rows, "Command", "What it does")
}

func (p *page) command(cmd *cobra.Command, level string) {
	p.block(level + " " + cmd.CommandPath())
	if cmd.Name() == "completion" {
		// Cobra's own pages for each shell are long, and only a --help away.
		p.block("Print the completion script for `bash`, `zsh`, `fish` or `powershell`. Each one's `--help` says how to install it.")
		return
	}
	if !cmd.HasAvailableSubCommands() {
		p.block("```\n" + cmd.UseLine() + "\n```")
	}
	for paragraph := range strings.SplitSeq(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		if strings.HasPrefix(paragraph, "  ") {
			p.block("```\n" + indentation.ReplaceAllString(paragraph, "") + "\n```")
		} else {
			p.block(prose(paragraph))
		}
	}
	if cmd.Example != "" {
		p.block("```sh\n" + indentation.ReplaceAllString(cmd.Example, "") + "\n```")
	}
	if cmd.HasAvailableSubCommands() {
		p.subcommands(cmd)
		p.table(flagRows(cmd.PersistentFlags()), "Flag of all these", "Default", "Meaning")
	} else {
		p.table(flagRows(cmd.NonInheritedFlags()), "Flag", "Default", "Meaning")
	}
	for _, child := range listed(cmd) {
		p.command(child, "###")
	}
}

func flagRows(flags *pflag.FlagSet) [][]string {
	var rows [][]string
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		value, meaning := pflag.UnquoteUsage(flag)
		name := strings.TrimSpace("--" + flag.Name + " " + value)
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		var fallback string
		if !slices.Contains([]string{"", "false", "[]"}, flag.DefValue) {
			fallback = code(flag.DefValue)
		}
		rows = append(rows, []string{code(name), fallback, meaning})
	})
	return rows
}

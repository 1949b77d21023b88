// Package usage checks a command line against the command's own usage line.
package usage

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// Arguments accepts the arguments that cmd.Use names. Those in brackets are optional.
func Arguments(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	required := len(names) - strings.Count(cmd.Use, "[")
	switch {
	case len(args) < required:
		return fmt.Errorf("%s is missing: see %s --help", names[len(args)], cmd.CommandPath())
	case len(args) > len(names):
		return fmt.Errorf("did not expect %q: see %s --help", args[len(names)], cmd.CommandPath())
	}
	return nil
}

// Group makes cmd a parent of other commands. Unlike cobra's default, it fails
// on a misspelt one, so that a script does not take its help for success.
func Group(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.Args = Arguments
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(children...)
	return cmd
}

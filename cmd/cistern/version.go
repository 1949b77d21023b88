package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker in "make build" and "make image".
var version string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, commit and platform of this build",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			release, commit := version, ""
			if build, ok := debug.ReadBuildInfo(); ok {
				release = cmp.Or(release, build.Main.Version)
				for _, setting := range build.Settings {
					if setting.Key == "vcs.revision" {
						commit = "commit " + setting.Value + ", "
					}
				}
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "cistern %s (%s%s, %s/%s)\n", release, commit, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}

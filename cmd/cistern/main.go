// Command cistern is every Cistern component and command in one binary.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop. A second one kills.
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "cistern:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "cistern",
		Short:         "S3 buckets, credentials and volume backups for Kubernetes",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(controllerCommand(), provisionerCommand())
	root.AddCommand(driverCommand())
	root.AddCommand(versionCommand(), driverKeyCommand())
	root.AddCommand(backupControllerCommand(), moverCommand())
	addUserCommands(root)
	return root
}

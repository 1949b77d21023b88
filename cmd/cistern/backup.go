package main

import (
	"github.com/spf13/cobra"

	"github.com/cistern-storage/cistern/controller/backup"
	"github.com/cistern-storage/cistern/driver/mover"
)

func backupControllerCommand() *cobra.Command {
	var flags backup.Flags
	command := &cobra.Command{
		Use:   "backup-controller",
		Short: "Back up, schedule, export and restore volumes in a cluster",
		Args:  cobra.NoArgs,
		RunE:  func(command *cobra.Command, _ []string) error { return backup.Run(command.Context(), &flags) },
	}
	flags.Bind(command.Flags())
	return command
}

func moverCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "mover",
		Short:  "Carry out the backup controller's work order, in a Pod that it made",
		Args:   cobra.NoArgs,
		Hidden: true,
		RunE: func(command *cobra.Command, _ []string) error {
			return mover.Run(command.Context(), mover.InPod(), command.OutOrStdout())
		},
	}
}

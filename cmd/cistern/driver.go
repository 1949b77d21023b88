package main

import (
	"cmp"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/cistern-storage/cistern/driver"
)

func driverCommand() *cobra.Command {
	var options driver.Options
	var serve driver.ServeOptions
	cmd := &cobra.Command{
		Use:   "driver",
		Short: "Run the S3 driver, which makes buckets and keys on a back end",
		Long: `Run the S3 driver, which makes buckets and keys on a back end.

It serves COSI v1alpha2 and v1alpha1 on the socket COSI_ENDPOINT (default
unix:///var/lib/cosi/cosi.sock). It needs the keys of an administrator of the
back end in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and in
CISTERN_DRIVER_KEY at least 32 random characters with which it seals the keys
that it hands out. Of several driver keys, separated by commas, the first seals
and all open. Each secret may come from a file instead.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			d, err := driver.Open(cmd.Context(), options)
			if err != nil {
				return err
			}
			serve.Endpoint = cmp.Or(os.Getenv("COSI_ENDPOINT"), "unix:///var/lib/cosi/cosi.sock")
			serve.Log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), nil))
			return d.Serve(cmd.Context(), serve)
		},
	}
	options.AddFlags(cmd.Flags())
	cmd.Flags().StringVar(&serve.MetricsAddress, "metrics-bind-address", "0", "address for /metrics and /healthz; 0 is off")
	return cmd
}

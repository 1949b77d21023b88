package main

import (
	"fmt"

	"github.com/spf13/cobra"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cistern-storage/cistern/internal/driverkey"
)

func driverKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "driver-key SECRET...",
		Short:  "Create each Secret, with a random driver key, unless it exists",
		Hidden: true, // the chart's hook runs it
		Args:   cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil)
			config, err := loader.ClientConfig()
			if err != nil {
				return fmt.Errorf("finding the cluster: %w", err)
			}
			namespace, _, err := loader.Namespace()
			if err != nil {
				return fmt.Errorf("finding the namespace: %w", err)
			}
			core, err := corev1client.NewForConfig(config)
			if err != nil {
				return fmt.Errorf("connecting to the cluster: %w", err)
			}
			for _, name := range names {
				created, err := driverkey.Ensure(cmd.Context(), core.Secrets(namespace), name)
				if err != nil {
					return err
				}
				outcome := "kept"
				if created {
					outcome = "created"
				}
				fmt.Fprintf(cmd.OutOrStdout(), "secret/%s %s\n", name, outcome)
			}
			return nil
		},
	}
}

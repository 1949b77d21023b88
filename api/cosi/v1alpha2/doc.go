// Package cosi is the gRPC interface between a COSI v1alpha2 provisioner and a driver.
package cosi

//go:generate sh -c "cd .. && $(../../tools/find buf) generate"

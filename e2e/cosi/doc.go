// Package cosi tests and measures the bucket side of Cistern as users meet it:
// through manifests and Secrets, on a real API server and real MinIO.
package cosi

// Package conformance holds every back end to the same tests. They drive the
// driver over gRPC, under the policies in deploy/policies, and act as an
// application with nothing but the contents of its Secret.
//
// MinIO, SeaweedFS and Ceph are real. AWS is a stand-in. Ceph and the newer
// MinIO need the build tag "system".
package conformance

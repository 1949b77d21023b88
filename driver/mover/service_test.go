package mover

import (
	"crypto/tls"
	"net"
	"sync/atomic"
	"testing"

	"github.com/kubernetes-csi/external-snapshot-metadata/pkg/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/cistern-storage/cistern/driver/blockstore"
	"github.com/cistern-storage/cistern/internal/testbed/pki"
	"github.com/cistern-storage/cistern/internal/workorder"
)

const token = "short-lived-token"

// answer is how the service replies to one kind of request.
type answer struct {
	ranges []blockstore.Range
	// code, unless OK, ends every stream before its first range.
	code codes.Code
	// cutAfter, unless 0, ends each stream after so many ranges, as a deadline does.
	cutAfter int
	// capacity is the volume's size if 0.
	capacity int64
}

// service stands in for the snapshot-metadata sidecar, which has no published module.
type service struct {
	api.UnimplementedSnapshotMetadataServer
	delta, allocated answer
	requests         atomic.Int64
}

func (s *service) start(t *testing.T) *workorder.Tracking {
	keys, err := pki.NewServer("127.0.0.1")
	must(t, err)
	certificate, err := tls.X509KeyPair(keys.Cert, keys.Key)
	must(t, err)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&certificate)))
	api.RegisterSnapshotMetadataServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return &workorder.Tracking{Address: listener.Addr().String(), CA: keys.CA, Namespace: "cistern-system", SnapshotName: "mirror"}
}

func (s *service) GetMetadataDelta(r *api.GetMetadataDeltaRequest, stream api.SnapshotMetadata_GetMetadataDeltaServer) error {
	if r.GetBaseSnapshotId() != "first" || r.GetTargetSnapshotName() != "mirror" {
		return status.Error(codes.InvalidArgument, "the wrong snapshots")
	}
	return s.reply(s.delta, r.GetSecurityToken(), r.GetStartingOffset(), func(capacity int64, blocks []*api.BlockMetadata) error {
		return stream.Send(&api.GetMetadataDeltaResponse{VolumeCapacityBytes: capacity, BlockMetadata: blocks})
	})
}

func (s *service) GetMetadataAllocated(r *api.GetMetadataAllocatedRequest, stream api.SnapshotMetadata_GetMetadataAllocatedServer) error {
	return s.reply(s.allocated, r.GetSecurityToken(), r.GetStartingOffset(), func(capacity int64, blocks []*api.BlockMetadata) error {
		return stream.Send(&api.GetMetadataAllocatedResponse{VolumeCapacityBytes: capacity, BlockMetadata: blocks})
	})
}

func (s *service) reply(a answer, presented string, start int64, send func(int64, []*api.BlockMetadata) error) error {
	s.requests.Add(1)
	if a.capacity == 0 {
		a.capacity = volumeSize
	}
	switch {
	case presented != token:
		return status.Error(codes.Unauthenticated, "bad token")
	case a.code != codes.OK:
		return status.Error(a.code, "refused a request with "+presented)
	case start >= a.capacity || start%512 != 0:
		return status.Error(codes.OutOfRange, "bad starting offset")
	}
	sent := 0
	for _, r := range a.ranges {
		if r.Offset+r.Length <= start {
			continue
		}
		if err := send(a.capacity, []*api.BlockMetadata{{ByteOffset: r.Offset, SizeBytes: r.Length}}); err != nil {
			return err
		}
		if sent++; sent == a.cutAfter {
			return status.Error(codes.DeadlineExceeded, "cut")
		}
	}
	return nil
}

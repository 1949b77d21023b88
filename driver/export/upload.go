package export

import (
	"context"
	"fmt"
	"io"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"
)

const parallelUploads = 3

// partPlan sizes the parts. Most exports fit in small parts, which are held in
// memory. The rest of a huge one is shared among large parts, which are read
// from the source a second time as they are sent.
type partPlan struct {
	smallSize              int64
	smallParts, largeParts int
}

// s3PartPlan uses the 10,000 parts that S3 allows.
var s3PartPlan = partPlan{smallSize: 16 << 20, smallParts: 8000, largeParts: 2000}

func (p partPlan) largeSize(sizeLimit int64) int64 {
	return max(p.smallSize, ceilDiv(sizeLimit-p.smallSize*int64(p.smallParts), int64(p.largeParts)))
}

// upload cuts a stream into the parts of a multipart upload. It holds the first
// part back until finish, so that a header can be filled in last.
type upload struct {
	ctx     context.Context // Ends with the first part that fails.
	cancel  context.CancelCauseFunc
	senders errgroup.Group

	obj       object
	id        string
	plan      partPlan
	largeSize int64

	// size is how much has been appended.
	size    int64
	first   *part
	current *part
	sent    []*minio.CompletePart
	spare   chan []byte
}

func startUpload(ctx context.Context, obj object, plan partPlan, sizeLimit int64) (*upload, error) {
	var id string
	err := persist(ctx, func() (err error) {
		id, err = minio.Core{Client: obj.Client}.NewMultipartUpload(ctx, obj.Bucket, obj.Key, obj.putOptions())
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("starting the upload of %q: %w", obj.Key, err)
	}
	u := &upload{
		obj: obj, id: id, plan: plan,
		largeSize: plan.largeSize(sizeLimit),
		spare:     make(chan []byte, parallelUploads+2),
	}
	u.ctx, u.cancel = context.WithCancelCause(ctx)
	u.senders.SetLimit(parallelUploads)
	u.startPart()
	u.first = u.current
	return u, nil
}

func (u *upload) startPart() {
	result := &minio.CompletePart{PartNumber: len(u.sent) + 1}
	u.sent = append(u.sent, result)
	if result.PartNumber > u.plan.smallParts && u.largeSize > u.plan.smallSize {
		if result.PartNumber == u.plan.smallParts+1 {
			u.leaveSmallParts()
		}
		u.current = newLargePart(result, u.largeSize)
		return
	}
	select {
	case buffer := <-u.spare:
		u.current = newSmallPart(result, buffer)
	default:
		u.current = newSmallPart(result, make([]byte, u.plan.smallSize))
	}
}

// leaveSmallParts frees their buffers, and sends one part at a time from now on.
// Each large part reads the source, and a backup caches for only two readers,
// of which the scan is one.
func (u *upload) leaveSmallParts() {
	_ = u.senders.Wait() // A failure has ended u.ctx.
	u.senders.SetLimit(1)
	for len(u.spare) > 0 {
		<-u.spare
	}
}

// append adds p, which can be read again from origin at offset.
func (u *upload) append(p []byte, origin io.ReaderAt, offset int64) error {
	for len(p) > 0 && u.ctx.Err() == nil {
		if u.current.room() == 0 {
			if u.current != u.first {
				u.send(u.current)
			}
			u.startPart()
		}
		n := min(int64(len(p)), u.current.room())
		u.current.add(p[:n], origin, offset)
		p, offset, u.size = p[n:], offset+n, u.size+n
	}
	return context.Cause(u.ctx)
}

// padTo appends zeros until the stream has the given size.
func (u *upload) padTo(size int64) error {
	for u.size < size {
		if err := u.append(zeros[:min(clusterSize, size-u.size)], zeroReader{}, u.size); err != nil {
			return err
		}
	}
	return nil
}

// head is the start of the stream, which may be changed until finish.
func (u *upload) head() []byte { return u.first.buffer }

func (u *upload) send(p *part) {
	u.senders.Go(func() error {
		opts := minio.PutObjectPartOptions{Md5Base64: p.contentMD5(), DisableContentSha256: true}
		var sent minio.ObjectPart
		err := persist(u.ctx, func() (err error) {
			sent, err = minio.Core{Client: u.obj.Client}.PutObjectPart(u.ctx, u.obj.Bucket, u.obj.Key, u.id,
				p.result.PartNumber, p.open(), p.size, opts)
			return err
		})
		if minio.ToErrorResponse(err).Code == minio.BadDigest && p.buffer == nil {
			err = fmt.Errorf("the source changed during the export, so export a snapshot or a backup of it: %w", err)
		}
		if err != nil {
			u.cancel(fmt.Errorf("uploading part %d of %q: %w", p.result.PartNumber, u.obj.Key, err))
			return context.Cause(u.ctx)
		}
		p.result.ETag = sent.ETag
		if p.buffer != nil {
			u.spare <- p.buffer
		}
		return nil
	})
}

// finish sends what is left and returns the parts in order.
func (u *upload) finish() ([]minio.CompletePart, error) {
	defer u.cancel(nil)
	if u.current != u.first {
		u.send(u.current)
	}
	u.send(u.first)
	if err := u.senders.Wait(); err != nil {
		return nil, err
	}
	parts := make([]minio.CompletePart, len(u.sent))
	for i, p := range u.sent {
		parts[i] = *p
	}
	return parts, nil
}

// abort removes the uploaded parts, even if ctx has ended, and returns cause.
func (u *upload) abort(ctx context.Context, cause error) error {
	u.cancel(cause)
	_ = u.senders.Wait() // Its error is the cause, or follows from it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err := minio.Core{Client: u.obj.Client}.AbortMultipartUpload(ctx, u.obj.Bucket, u.obj.Key, u.id)
	if err != nil && minio.ToErrorResponse(err).Code != minio.NoSuchUpload {
		return fmt.Errorf("%w; its unfinished upload takes up space until you abort it, which failed here (%w)", cause, err)
	}
	return cause
}

package conformance

import (
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
)

var bucketTests = tests{
	"a bucket is made once and deleted once": func(r *rig) {
		b := claim(parameters{"namePrefix": "acme-"})
		r.writesNothing(func() { check(r.T, r.generateID(&b)) })
		if b.id != "acme-"+b.ext.Bucket {
			r.Fatalf("ID is %s", b.id)
		}
		r.refused(r.get(b), codes.NotFound)
		check(r.T, r.create(b))
		r.restart()
		r.writesNothing(func() { check(r.T, errors.Join(r.create(b), r.repair(b), r.get(b))) })
		check(r.T, r.delete(b))
		r.writesNothing(func() { check(r.T, r.delete(b)) })
		if r.exists(b.id) || len(r.records()) > 0 {
			r.Errorf("the bucket or a record is left: %v", r.records())
		}
	},

	"a lost bucket is reported and never made again": func(r *rig) {
		b := r.provision(nil)
		must(r.root.s3().DeleteBucket(r.Context(), &s3.DeleteBucketInput{Bucket: &b.id}))(r.T)
		r.writesNothing(func() {
			for _, err := range []error{r.get(b), r.repair(b), r.create(b), r.tryGrant(accessTo(writer.on(b.id)))} {
				r.refused(err, codes.NotFound, b.id, "restore it")
			}
		})
		check(r.T, r.delete(b))
		if left := r.records(); len(left) > 0 {
			r.Errorf("records left: %v", left)
		}
	},

	"a bucket with data stays until an override allows its deletion": func(r *rig) {
		b := r.provision(nil)
		check(r.T, r.asRoot(b).put(r.Context(), "object"))
		r.refused(r.delete(b), codes.FailedPrecondition, "not empty", "override.cistern.dev/deleteContents=true")
		r.refused(r.delete(b.overriding(parameters{"deleteContents": "yes please"})), codes.InvalidArgument, "deleteContents")
		check(r.T, r.asRoot(b).read(r.Context(), "object"))
		check(r.T, r.delete(b.overriding(parameters{"deleteContents": "true"})))
		if r.exists(b.id) {
			r.Error("the bucket is left")
		}
	},

	"deleteContents removes old versions and unfinished uploads": func(r *rig) {
		ctx, b := r.Context(), r.provision(parameters{"versioning": "true", "deleteContents": "true"})
		a := r.grant(accessTo(writer.on(b.id)))
		for _, key := range []string{"a/b/c", "a/b/c", "ü <&>+%"} {
			check(r.T, a.put(ctx, key))
			must(a.s3().DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.id, Key: &key}))(r.T)
		}
		upload := r.startUpload(a)
		// Only old versions are left, and they are data too.
		r.refused(r.delete(b.overriding(parameters{"deleteContents": "false"})), codes.FailedPrecondition, "not empty")
		check(r.T, r.delete(b))
		if r.exists(b.id) {
			r.Fatal("the bucket is left")
		}
		check(r.T, r.create(b))
		if slices.Contains(r.uploads(r.asRoot(b)), upload) {
			r.Error("a new bucket of that name has the old one's upload")
		}
	},

	"a name that another owns is refused, and neither shared nor deleted": func(r *rig) {
		p := parameters{"nameTemplate": "{namespace}-{claim}", "deleteContents": "true"}
		team := unique("team")
		owner, rival, successor := claim(p), claim(p), claim(p)
		owner.ext.Namespace, owner.ext.Name = team+"-a", "data"
		rival.ext.Namespace, rival.ext.Name = team, "a-data"
		successor.ext.Namespace, successor.ext.Name = owner.ext.Namespace, owner.ext.Name
		check(r.T, errors.Join(r.generateID(&owner), r.generateID(&rival), r.generateID(&successor)))
		check(r.T, r.create(owner))
		r.writesNothing(func() {
			r.refused(r.create(rival), codes.AlreadyExists, team+"-a-data", "another claim")
			r.refused(r.create(successor), codes.AlreadyExists, "cistern adopt")
			check(r.T, errors.Join(r.delete(rival), r.delete(successor), r.delete(bucket{id: owner.id})))
		})
	},

	"a bucket that the driver did not make can be used, but not claimed or deleted": func(r *rig) {
		b := claim(parameters{"deleteContents": "true"})
		must(r.root.s3().CreateBucket(r.Context(), &s3.CreateBucketInput{Bucket: &b.id}))(r.T)
		r.writesNothing(func() {
			r.refused(r.create(b), codes.AlreadyExists, "existingBucketID")
			check(r.T, errors.Join(r.delete(b), r.get(b)))
		})
		check(r.T, r.repair(b))
		r.refused(r.create(b), codes.AlreadyExists)
		r.refused(r.delete(b), codes.FailedPrecondition, "no record of making it")
		r.works(r.grant(accessTo(writer.on(b.id))))
	},

	"a rebuilt cluster takes over the settings, a second user of the bucket does not, and neither can delete it": func(r *rig) {
		original := r.provision(parameters{"expireAfterDays": "30", "tags": "team=a"})
		adopted, second := claim(nil), claim(parameters{"expireAfterDays": "1"})
		adopted.id, adopted.ext.Namespace, second.id = original.id, original.ext.Namespace, original.id
		adopted.ext.Static, second.ext.Static = true, true
		r.writesNothing(func() {
			for _, b := range []bucket{adopted, second} {
				check(r.T, errors.Join(r.get(b), r.repair(b), r.delete(b)))
			}
			r.refused(r.repair(second.overriding(parameters{"expireAfterDays": "2"})), codes.InvalidArgument, "overrides")
		})
		check(r.T, r.repair(adopted.overriding(parameters{"expireAfterDays": "90"})))
		equal(r, r.expiry(original), map[string]int32{"cistern-expire": 90})
		equal(r, r.tags(original), parameters{"team": "a"})
		r.writesNothing(func() { check(r.T, r.delete(adopted)) })
	},

	"an override lasts as long as its annotation, and leaves what others set": func(r *rig) {
		b := r.provision(parameters{"expireAfterDays": "30", "tags": "team=a"})
		must(r.root.s3().PutBucketLifecycleConfiguration(r.Context(), lifecycleRule(b.id, "theirs")))(r.T)
		r.setTags(b, "billing", "7")
		overridden := b.overriding(parameters{"expireAfterDays": "none", "noncurrentExpireAfterDays": "5", "tags": "owner=b"})
		check(r.T, r.repair(b))
		check(r.T, r.repair(overridden))
		equal(r, r.expiry(b), map[string]int32{"theirs": 1, "cistern-expire-noncurrent": 5})
		equal(r, r.tags(b), parameters{"billing": "7", "owner": "b"})
		r.writesNothing(func() { check(r.T, r.repair(overridden)) })
		r.restart()
		check(r.T, r.repair(b))
		equal(r, r.expiry(b), map[string]int32{"theirs": 1, "cistern-expire": 30})
		equal(r, r.tags(b), parameters{"billing": "7", "team": "a"})
		rules := must(r.root.s3().GetBucketLifecycleConfiguration(r.Context(), &s3.GetBucketLifecycleConfigurationInput{Bucket: &b.id}))(r.T).Rules
		if !slices.ContainsFunc(rules, func(rule types.LifecycleRule) bool {
			return *rule.ID == "theirs" && rule.Filter != nil && aws.ToString(rule.Filter.Prefix) == "tmp/"
		}) {
			r.Error("another's rule lost its prefix, and would expire everything")
		}
	},

	"the last override to go takes its rule and tags along": func(r *rig) {
		b := r.provision(nil)
		check(r.T, r.repair(b.overriding(parameters{"expireAfterDays": "1", "tags": "a=b"})))
		check(r.T, r.repair(b))
		equal(r, r.expiry(b), map[string]int32{})
		equal(r, r.tags(b), parameters{})
	},
}

func equal[T any](r *rig, got, want T) {
	r.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		r.Errorf("-want +got:\n%s", diff)
	}
}

// expiry returns the days of each lifecycle rule.
func (r *rig) expiry(b bucket) map[string]int32 {
	days := map[string]int32{}
	config, err := r.root.s3().GetBucketLifecycleConfiguration(r.Context(), &s3.GetBucketLifecycleConfigurationInput{Bucket: &b.id})
	if !found(r.T, err) {
		return days
	}
	for _, rule := range config.Rules {
		if strings.HasSuffix(*rule.ID, "-noncurrent") {
			days[*rule.ID] = *rule.NoncurrentVersionExpiration.NoncurrentDays
		} else {
			days[*rule.ID] = *rule.Expiration.Days
		}
	}
	return days
}

func (r *rig) tags(b bucket) parameters {
	tags := parameters{}
	if out, err := r.root.s3().GetBucketTagging(r.Context(), &s3.GetBucketTaggingInput{Bucket: &b.id}); found(r.T, err) {
		for _, tag := range out.TagSet {
			tags[*tag.Key] = *tag.Value
		}
	}
	return tags
}

func (r *rig) setTags(b bucket, key, value string) {
	must(r.root.s3().PutBucketTagging(r.Context(), &s3.PutBucketTaggingInput{
		Bucket: &b.id, Tagging: &types.Tagging{TagSet: []types.Tag{{Key: &key, Value: &value}}},
	}))(r.T)
}

// startUpload returns the key of a new unfinished upload.
func (r *rig) startUpload(a app) string {
	key := unique("unfinished upload")
	must(a.s3().CreateMultipartUpload(r.Context(), &s3.CreateMultipartUploadInput{Bucket: &a.bucket, Key: &key}))(r.T)
	return key
}

func (r *rig) uploads(a app) []string {
	var keys []string
	for _, upload := range must(a.s3().ListMultipartUploads(r.Context(), &s3.ListMultipartUploadsInput{Bucket: &a.bucket}))(r.T).Uploads {
		keys = append(keys, *upload.Key)
	}
	return keys
}

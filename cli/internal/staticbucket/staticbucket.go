// Package staticbucket makes Buckets for data that exists already.
package staticbucket

import (
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	cosiapi "github.com/cistern-storage/cistern/api/objectstorage/v1alpha2"
)

const maxIDLength = 2048

var (
	idPattern     = regexp.MustCompile(`^[a-zA-Z0-9/._-]+$`)
	driverPattern = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)
)

// New returns a Bucket with the policy Retain. It refuses what the API server
// would, because kubectl apply goes on after a refusal, and a claim that is
// applied without its Bucket may get a new, empty one.
func New(metadata metav1.ObjectMeta, spec cosiapi.BucketSpec) (*cosiapi.Bucket, error) {
	if id := spec.ExistingBucketID; !idPattern.MatchString(id) || len(id) > maxIDLength {
		return nil, fmt.Errorf("%q is not a bucket ID: use at most %d letters, digits and /._-", id, maxIDLength)
	}
	if err := CheckDriverName(spec.DriverName); err != nil {
		return nil, err
	}
	for _, name := range []struct {
		what, value string
		check       func(string) []string
	}{
		{"namespace", spec.BucketClaimRef.Namespace, validation.IsDNS1123Label},
		{"claim's name", spec.BucketClaimRef.Name, validation.IsDNS1123Subdomain},
		{"Bucket's name", metadata.Name, validation.IsDNS1123Subdomain},
	} {
		if problems := name.check(name.value); len(problems) > 0 {
			problem, _, _ := strings.Cut(problems[0], " (e.g.")
			return nil, fmt.Errorf("%q is not a valid %s: %s", name.value, name.what, problem)
		}
	}
	spec.DeletionPolicy = cosiapi.DeletionPolicyRetain
	return &cosiapi.Bucket{
		TypeMeta:   metav1.TypeMeta{APIVersion: cosiapi.GroupVersion.String(), Kind: "Bucket"},
		ObjectMeta: metadata, Spec: spec,
	}, nil
}

// CheckDriverName refuses a name that v1alpha2 does not allow.
func CheckDriverName(name string) error {
	if !driverPattern.MatchString(name) {
		return fmt.Errorf("%q is not a driver's name: use at most 63 letters, digits, dots and hyphens", name)
	}
	return nil
}

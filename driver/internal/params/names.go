package params

import (
	"errors"
	"fmt"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

const maxBucketName = 63

func expand(template, namespace, claim string) string {
	return strings.NewReplacer("{namespace}", namespace, "{claim}", claim).Replace(template)
}

func checkTemplate(template string) error {
	if template == "" || strings.ContainsAny(expand(template, "", ""), "{}") {
		return errors.New("use text with the placeholders {namespace} and {claim}, such as {namespace}-{claim}")
	}
	return nil
}

// Name is the name on the back end for the Bucket object of that name, made for the given claim.
func (b Bucket) Name(object, namespace, claim string) (string, error) {
	name, from := object, "the Bucket's name"
	if template, ok := b.InForce[nameTemplate]; ok {
		if namespace == "" || claim == "" {
			return "", errors.New("parameter nameTemplate needs the claim's name, which only Cistern's provisioner sends")
		}
		name, from = expand(strings.TrimSpace(template), namespace, claim), "parameter nameTemplate"
	}
	if prefix := strings.TrimSpace(b.InForce[namePrefix]); prefix != "" {
		if room := maxBucketName - len(name); len(prefix) > room && room > 0 {
			return "", fmt.Errorf("parameter namePrefix has %d characters: at most %d fit, because a bucket's name has at most %d",
				len(prefix), room, maxBucketName)
		}
		name, from = prefix+name, "parameter namePrefix and "+from
	}
	if err := CheckBucketName(name); err != nil {
		return "", fmt.Errorf("making a name from %s: %w", from, err)
	}
	return name, nil
}

// CheckBucketName refuses what S3 would. A valid name is also plain text in URLs and policies.
func CheckBucketName(name string) error {
	if s3utils.CheckValidBucketNameStrict(name) != nil {
		return fmt.Errorf("%s is not a valid bucket name: use 3 to %d lower-case letters, digits, hyphens and dots, with a letter or digit at each end and beside each dot",
			quoted(name), maxBucketName)
	}
	return nil
}

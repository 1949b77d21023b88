package params

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/minio/minio-go/v7/pkg/cors"

	"github.com/cistern-storage/cistern/driver/internal/backend"
)

type values = map[string]string

func TestParametersBecomeSettings(t *testing.T) {
	for _, c := range []struct {
		name, text string
		want       backend.Settings
	}{
		{"quota", "10Gi", backend.Settings{Quota: new(int64(10 << 30))}},
		{"quota", " 1.5Ti\n", backend.Settings{Quota: new(int64(3 << 39))}},
		{"quota", "500M", backend.Settings{Quota: new(int64(500e6))}},
		{"quota", "2k", backend.Settings{Quota: new(int64(2000))}},
		{"quota", "1E", backend.Settings{Quota: new(int64(1e18))}},
		{"quota", "12e6", backend.Settings{Quota: new(int64(12e6))}},
		{"quota", "010000", backend.Settings{Quota: new(int64(10000))}},
		{"quota", "1.1Ki", backend.Settings{Quota: new(int64(1127))}},
		{"quota", "none", backend.Settings{Quota: new(int64(0))}},
		{"versioning", "True", backend.Settings{Versioning: true}},
		{"versioning", "false", backend.Settings{}},
		{"objectLock", "Compliance: 30", backend.Settings{Versioning: true, ObjectLock: &backend.ObjectLock{Mode: "COMPLIANCE", Days: 30}}},
		{"expireAfterDays", "030", backend.Settings{ExpireAfterDays: new(30)}},
		{"noncurrentExpireAfterDays", "none", backend.Settings{NoncurrentExpireAfterDays: new(0)}},
		{"encryption", "aws:kms:arn:aws:kms:r:1:key/k", backend.Settings{Encryption: &backend.Encryption{Algorithm: "aws:kms", KMSKey: "arn:aws:kms:r:1:key/k"}}},
		{"tags", "a = b c,\r\nd=e=f, g=,\n", backend.Settings{Tags: values{"a": "b c", "d": "e=f", "g": ""}}},
		{"cors", `[{"AllowedOrigins": ["*"], "AllowedMethods": ["GET"]}]` + "\n", backend.Settings{CORS: []cors.Rule{{AllowedOrigin: []string{"*"}, AllowedMethod: []string{"GET"}}}}},
	} {
		got, err := ParseBucket(values{c.name: c.text}, nil, nil)
		if diff := cmp.Diff(c.want, got.Settings); err != nil || diff != "" {
			t.Errorf("%s %q: %v\n%s", c.name, c.text, err, diff)
		}
	}
}

func TestAMalformedValueIsRefusedByName(t *testing.T) {
	for name, texts := range map[string][]string{
		"quota":           {"", "0", "10", "-1Gi", "500m", "10GB", "10gi", "1K", "10 Gi", "1,5Gi", "8Ei", "1e99", "0x1000", "1/2Gi"},
		"versioning":      {"", "Enabled"},
		"deleteContents":  {"yes"},
		"objectLock":      {"true", "governance", "governance:0", "legal:3", "compliance:36501", "compliance:30d"},
		"expireAfterDays": {"0", "-1", "1.5", "30d", "99999999999999999999"},
		"encryption":      {"true", "aws:kms", "aws:kms:"},
		"tags":            {"a", "a=b,a=c", "=b", "a=<b>", "a=b;c=d"},
		"nameTemplate":    {"", "{name}", "{{.Namespace}}"},
		"cors": {
			"https://example.com", "[]", `[{"AllowedOrigin": ["*"]}]`, `[{"AllowedOrigins": ["*"], "AllowedMethods": ["get"]}]`,
			`[{"AllowedOrigins": ["*"], "AllowedMethods": ["GET"]}] and more`,
		},
	} {
		for _, text := range texts {
			if _, err := ParseBucket(values{name: text}, nil, nil); err == nil || !strings.HasPrefix(err.Error(), "parameter "+name+" is ") {
				t.Errorf("%s %q: got %v", name, text, err)
			}
		}
	}
}

func TestARefusalSaysWhatWouldDo(t *testing.T) {
	parse := func(parameters, overrides values, unsupported ...string) error {
		_, err := ParseBucket(parameters, overrides, unsupported)
		return err
	}
	name := func(parameters values, namespace string) error {
		_, err := Bucket{InForce: parameters}.Name("bc-"+strings.Repeat("0", 36), namespace, "data")
		return err
	}
	for want, err := range map[string]error{
		`unknown parameter "Quota": the valid ones are deleteContents, encryption,`: parse(values{"Quota": "1Gi"}, nil, "cors"),
		"quota is not supported":                     parse(nil, values{"quota": "1Gi"}, "quota"),
		`"versioning" cannot be overridden: only`:    parse(nil, values{"versioning": "true"}),
		"objectLock needs versioning":                parse(values{"objectLock": "governance:1", "versioning": "false"}, nil),
		`"rotateEvry": the valid ones are legacy`:    CheckAccess(values{"rotateEvry": "24h"}),
		"must be longer than rotationOverlap":        CheckAccess(values{"rotateEvery": "1m"}),
		"25 characters: at most 24 fit":              name(values{"namePrefix": strings.Repeat("a", 25)}, "team"),
		"from parameter namePrefix and the Bucket's": name(values{"namePrefix": "Acme_"}, "team"),
		"use 3 to 63 lower-case":                     name(values{"nameTemplate": "{namespace}-{claim}"}, strings.Repeat("n", 60)),
		"needs the claim's name":                     name(values{"nameTemplate": "{claim}"}, ""),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestAMistakeElsewhereDoesNotHoldUpADeletion(t *testing.T) {
	if purge, err := DeleteContents(values{"qouta": "1", "deleteContents": "false"}, values{"deleteContents": "true"}); !purge || err != nil {
		t.Errorf("got %t, %v", purge, err)
	}
}

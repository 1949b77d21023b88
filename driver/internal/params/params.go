// Package params reads the parameters of BucketClasses and BucketAccessClasses.
// Its errors are for the people who wrote them.
package params

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/internal/cosiext"
)

const (
	namePrefix                = "namePrefix"
	nameTemplate              = "nameTemplate"
	quota                     = "quota"
	expireAfterDays           = cosiext.ParamExpireAfterDays
	noncurrentExpireAfterDays = "noncurrentExpireAfterDays"
	tagList                   = "tags"
	deleteContents            = "deleteContents"
)

// Bucket is what a Bucket's parameters and overrides ask for.
type Bucket struct {
	backend.Settings
	// InForce are the parameters with the overrides applied.
	InForce map[string]string
}

var bucketParameters = map[string]func(s *backend.Settings, text string) error{
	namePrefix:     func(*backend.Settings, string) error { return nil },
	nameTemplate:   func(_ *backend.Settings, text string) error { return checkTemplate(text) },
	deleteContents: func(_ *backend.Settings, text string) error { _, err := parseBool(text); return err },
	"versioning":   func(s *backend.Settings, text string) (err error) { s.Versioning, err = parseBool(text); return err },
	"objectLock":   func(s *backend.Settings, text string) (err error) { s.ObjectLock, err = parseLock(text); return err },
	"encryption":   func(s *backend.Settings, text string) (err error) { s.Encryption, err = parseSSE(text); return err },
	"cors":         func(s *backend.Settings, text string) (err error) { s.CORS, err = parseCORS(text); return err },
	quota:          func(s *backend.Settings, text string) (err error) { s.Quota, err = parseQuota(text); return err },
	tagList:        func(s *backend.Settings, text string) (err error) { s.Tags, err = parseTags(text); return err },
	expireAfterDays: func(s *backend.Settings, text string) (err error) {
		s.ExpireAfterDays, err = parseDays(text)
		return err
	},
	noncurrentExpireAfterDays: func(s *backend.Settings, text string) (err error) {
		s.NoncurrentExpireAfterDays, err = parseDays(text)
		return err
	},
}

var overridable = []string{deleteContents, expireAfterDays, noncurrentExpireAfterDays, quota, tagList}

// ParseBucket refuses parameters that are unknown, malformed or among the unsupported.
func ParseBucket(parameters, overrides map[string]string, unsupported []string) (Bucket, error) {
	for _, name := range slices.Sorted(maps.Keys(overrides)) {
		if !slices.Contains(overridable, name) {
			return Bucket{}, fmt.Errorf("parameter %s cannot be overridden: only %s can", quoted(name), strings.Join(overridable, ", "))
		}
	}
	b := Bucket{InForce: merged(parameters, overrides)}
	valid := slices.DeleteFunc(slices.Sorted(maps.Keys(bucketParameters)), func(name string) bool { return slices.Contains(unsupported, name) })
	for _, name := range slices.Sorted(maps.Keys(b.InForce)) {
		switch {
		case slices.Contains(unsupported, name):
			return Bucket{}, fmt.Errorf("parameter %s is not supported by this back end, which takes %s", name, strings.Join(valid, ", "))
		case !slices.Contains(valid, name):
			return Bucket{}, unknown(name, valid)
		}
		if err := bucketParameters[name](&b.Settings, strings.TrimSpace(b.InForce[name])); err != nil {
			return Bucket{}, malformed(name, b.InForce[name], err)
		}
	}
	if b.ObjectLock != nil {
		if _, named := b.InForce["versioning"]; named && !b.Versioning {
			return Bucket{}, fmt.Errorf("parameter objectLock needs versioning, which is %s: remove one of them", quoted(b.InForce["versioning"]))
		}
		b.Versioning = true
	}
	return b, nil
}

// Undo returns the settings that take back what previous parameters set and b no longer does.
func (b Bucket) Undo(previous map[string]string) backend.Settings {
	dropped := func(name string) bool {
		_, was := previous[name]
		_, is := b.InForce[name]
		return was && !is
	}
	var undo backend.Settings
	if dropped(quota) {
		undo.Quota = new(int64)
	}
	if dropped(expireAfterDays) {
		undo.ExpireAfterDays = new(int)
	}
	if dropped(noncurrentExpireAfterDays) {
		undo.NoncurrentExpireAfterDays = new(int)
	}
	// Tags that cannot be parsed were never set.
	tags, _ := parseTags(previous[tagList])
	for key := range tags {
		if _, kept := b.Tags[key]; !kept {
			undo.RemoveTags = append(undo.RemoveTags, key)
		}
	}
	return undo
}

// DeleteContents reads that one parameter, so that a mistake in another never holds up a deletion.
func DeleteContents(parameters, overrides map[string]string) (bool, error) {
	text, ok := merged(parameters, overrides)[deleteContents]
	if !ok {
		return false, nil
	}
	allowed, err := parseBool(strings.TrimSpace(text))
	if err != nil {
		return false, malformed(deleteContents, text, err)
	}
	return allowed, nil
}

// CheckAccess refuses the parameters of an access unless they are the provisioner's. The driver has none of its own.
func CheckAccess(parameters map[string]string) error {
	valid := []string{cosiext.ParamLegacyBucketInfo, cosiext.ParamRotateEvery, cosiext.ParamRotationOverlap}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if !slices.Contains(valid, name) {
			return unknown(name, valid)
		}
	}
	_, err := cosiext.ParseAccessOptions(parameters)
	return err
}

func merged(parameters, overrides map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, parameters)
	maps.Copy(all, overrides)
	return all
}

func unknown(name string, valid []string) error {
	return fmt.Errorf("unknown parameter %s: the valid ones are %s", quoted(name), strings.Join(valid, ", "))
}

func malformed(name, text string, cause error) error {
	return fmt.Errorf("parameter %s is %s: %w", name, quoted(text), cause)
}

// quoted is short enough for a condition's message, however long the text.
func quoted(text string) string { return fmt.Sprintf("%.100q", text) }

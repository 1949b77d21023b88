package cosiext

import (
	"fmt"
	"strconv"
	"time"
)

// BucketAccessClass parameters that the provisioner acts on. A driver that
// refuses unknown parameters must let these through.
const (
	ParamRotateEvery      = "rotateEvery"
	ParamRotationOverlap  = "rotationOverlap"
	ParamLegacyBucketInfo = "legacyBucketInfo"
)

const defaultOverlap = time.Hour

// AccessOptions are the parsed parameters above.
type AccessOptions struct {
	// RotateEvery is the age at which a key is replaced. Zero means never.
	RotateEvery time.Duration
	// RotationOverlap is how long a replaced key goes on working.
	RotationOverlap time.Duration
	// LegacyBucketInfo adds v1alpha1's BucketInfo key to Secrets.
	LegacyBucketInfo bool
}

// ParseAccessOptions reads the parameters above and ignores all others.
func ParseAccessOptions(parameters map[string]string) (AccessOptions, error) {
	var o AccessOptions
	var err error
	if o.RotateEvery, err = duration(parameters, ParamRotateEvery, 0); err != nil {
		return o, err
	}
	if o.RotationOverlap, err = duration(parameters, ParamRotationOverlap, defaultOverlap); err != nil {
		return o, err
	}
	if o.RotateEvery != 0 && o.RotateEvery <= o.RotationOverlap {
		return o, fmt.Errorf("parameter %s (%s) must be longer than %s (%s): at most two keys work at a time",
			ParamRotateEvery, o.RotateEvery, ParamRotationOverlap, o.RotationOverlap)
	}
	if text, ok := parameters[ParamLegacyBucketInfo]; ok {
		if o.LegacyBucketInfo, err = strconv.ParseBool(text); err != nil {
			return o, fmt.Errorf("parameter %s is %q: use true or false", ParamLegacyBucketInfo, text)
		}
	}
	return o, nil
}

func duration(parameters map[string]string, name string, unset time.Duration) (time.Duration, error) {
	text, ok := parameters[name]
	if !ok {
		return unset, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second {
		return 0, fmt.Errorf("parameter %s is %q: use a duration of 1s or more in h, m or s, such as 30m or 720h", name, text)
	}
	return d, nil
}

package miniotest

import (
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/sse"
)

func TestAnEncryptedBucketSurvivesACrashOverTLS(t *testing.T) {
	ctx, s := t.Context(), New(t, Options{TLS: true, KMS: true})
	if err := s.Client.MakeBucket(ctx, "kept", minio.MakeBucketOptions{}); err != nil {
		t.Fatal(err)
	}
	if err := s.Client.SetBucketEncryption(ctx, "kept", sse.NewConfigurationSSES3()); err != nil {
		t.Fatal(err)
	}
	if err := s.Restart(ctx); err != nil {
		t.Fatal(err)
	}
	if config, err := s.Client.GetBucketEncryption(ctx, "kept"); err != nil || len(config.Rules) != 1 {
		t.Errorf("encryption after a restart = %+v, %v; want one rule", config, err)
	}
}

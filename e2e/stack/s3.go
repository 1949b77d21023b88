package stack

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// App is an application that knows nothing but one access Secret. It spells
// out the keys' names, so that it notices if the provisioner's change.
type App struct {
	Secret *corev1.Secret
	Bucket string
	S3     *s3.Client
}

// NewApp reads a Secret and sets up AWS's S3 client from it.
func NewApp(ctx context.Context, c client.Client, namespace, secretName string) (*App, error) {
	secret := &corev1.Secret{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: secretName}, secret); err != nil {
		return nil, err
	}
	value := func(key string) string { return string(secret.Data[key]) }
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(secret.Data["COSI_CERTIFICATE_AUTHORITY"])
	return &App{Secret: secret, Bucket: value("BUCKET_NAME"), S3: s3.New(s3.Options{
		BaseEndpoint:               aws.String(value("AWS_ENDPOINT_URL")),
		Region:                     value("AWS_REGION"),
		UsePathStyle:               value("AWS_S3_ADDRESSING_STYLE") == "path",
		Credentials:                credentials.NewStaticCredentialsProvider(value("AWS_ACCESS_KEY_ID"), value("AWS_SECRET_ACCESS_KEY"), ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
		HTTPClient:                 &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}},
	})}, nil
}

// Put writes an object.
func (a *App) Put(ctx context.Context, key, content string) error {
	_, err := a.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: &a.Bucket, Key: &key, Body: strings.NewReader(content)})
	return err
}

// Get reads an object.
func (a *App) Get(ctx context.Context, key string) (string, error) {
	object, err := a.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: &a.Bucket, Key: &key})
	if err != nil {
		return "", err
	}
	defer object.Body.Close()
	content, err := io.ReadAll(object.Body)
	return string(content), err
}

// IsRefused reports whether the S3 server answered 403.
func IsRefused(err error) bool {
	response, ok := errors.AsType[*awshttp.ResponseError](err)
	return ok && response.HTTPStatusCode() == http.StatusForbidden
}

//go:build system

package conformance

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cistern-storage/cistern/internal/accesssecret"
	"github.com/cistern-storage/cistern/internal/testbed/kubetest"
	"github.com/cistern-storage/cistern/internal/testbed/miniotest"
)

// newerMinIO is a release that accepts the role that every AWS SDK sends with a token.
const newerMinIO = "minio-next"

func TestNewerMinIO(t *testing.T) {
	t.Parallel()
	s := startMinIO(t, miniotest.Options{Program: newerMinIO, TLS: true, KMS: true})
	conform(t, s)
	runAll(t, s, minioTests)
}

// openDiscovery lets MinIO read the keys that sign the cluster's tokens.
const openDiscovery = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: public-issuer-discovery}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:service-account-issuer-discovery"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:unauthenticated"}]
`

// confinedTo keeps an SDK that falls back on its default endpoints from leaving the test.
func confinedTo(endpoint string) *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if "https://"+address != endpoint {
				return nil, fmt.Errorf("%s is not the test's server", address)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	})
}

func TestAPodNeedsOnlyItsToken(t *testing.T) {
	const audience = "minio"
	ctx, cluster := t.Context(), kubetest.New(t, kubetest.Options{})
	check(t, kubetest.Apply(ctx, cluster.Client, "", []byte(openDiscovery)))
	r := newRig(t, startMinIO(t, miniotest.Options{Program: newerMinIO, TLS: true, Env: []string{
		"MINIO_IDENTITY_OPENID_CONFIG_URL=" + cluster.Config.Host + "/.well-known/openid-configuration",
		"MINIO_IDENTITY_OPENID_CLIENT_ID=" + audience,
		"MINIO_IDENTITY_OPENID_CLAIM_NAME=sub",
		"SSL_CERT_FILE=" + writeFile(t, "cluster.crt", cluster.Config.CAData),
	}}))
	data, logs := r.provision(nil), r.provision(nil)
	r.works(r.asRoot(logs))
	writing, reading := keyless("app", writer.on(data.id)), keyless("app", reader.on(logs.id))
	secret := must(r.secrets(writing))(t)[0]
	check(t, r.tryGrant(reading))
	if secret[accesssecret.AccessKeyID]+secret[accesssecret.SecretAccessKey] != "" {
		t.Fatal("the Secret holds a key")
	}

	// signIn does what an SDK does by itself, in a Pod that is set up as the manual says.
	signIn := func(namespace, audience string) (app, error) {
		must(cluster.ServiceAccount(ctx, namespace, "app"))(t)
		token := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{audience}}}
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "app"}}
		check(t, cluster.Client.SubResource("token").Create(ctx, account, token))
		clearAWSSettings(t)
		for name, value := range secret {
			t.Setenv(name, value)
		}
		t.Setenv("AWS_CA_BUNDLE", writeFile(t, "ca.crt", []byte(secret[accesssecret.CertificateAuthority])))
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", writeFile(t, "token", []byte(token.Status.Token)))
		t.Setenv("AWS_ROLE_ARN", "arn:minio:iam:::role/cistern")
		// The SDK for Go does not take AWS_ENDPOINT_URL for STS when it signs in.
		t.Setenv("AWS_ENDPOINT_URL_STS", secret[accesssecret.Endpoint])
		settings := must(config.LoadDefaultConfig(ctx, config.WithHTTPClient(confinedTo(r.root.endpoint))))(t)
		session := r.appFrom(secret)
		_, err := s3.NewFromConfig(settings).ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: &session.bucket})
		if err == nil {
			session.keys, err = settings.Credentials.Retrieve(ctx)
		}
		return session, err
	}
	refused := func(namespace, audience string) {
		t.Helper()
		if _, err := signIn(namespace, audience); statusOf(err)/100 != 4 {
			t.Errorf("signing in from %s for audience %s: got %v, want a refusal", namespace, audience, err)
		}
	}

	pod := must(signIn("team", audience))(t)
	podOnLogs := r.asRoot(logs).withKeys(pod)
	r.works(pod)
	r.lockedOut(podOnLogs)
	refused("other-team", audience)
	refused("team", "another-service")

	r.revoked(writing)
	r.lockedOut(pod)
	check(t, podOnLogs.read(ctx, "probe"))

	r.revoked(reading)
	equal(r, r.allowed(podOnLogs.read(ctx, "probe")), false)
	refused("team", audience)
	r.noServiceAccount("app")
}

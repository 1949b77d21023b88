package kubetest

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cistern-storage/cistern/internal/testbed/program"
)

const tokenSeconds = 30 * 24 * 60 * 60

// Identity is a way into the cluster as one user.
type Identity struct {
	Username string
	Config   *rest.Config
	// Client reads straight from the API server, with no cache or rate limit.
	Client client.WithWatch
	// Kubeconfig is the path of a file for programs.
	Kubeconfig string
}

// RoleFile returns the path of a component's generated roles.
func RoleFile(component string) string {
	return program.InCheckout("deploy", "rbac", component+".yaml")
}

// ServiceAccount creates a ServiceAccount and its namespace unless they exist,
// binds it to the ClusterRoles and Roles in the given files, and signs in as
// it. Roles are placed in its namespace.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string, roleFiles ...string) (*Identity, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	username := "system:serviceaccount:" + namespace + ":" + name
	if err := c.ensure(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, account); err != nil {
		return nil, err
	}
	for _, file := range roleFiles {
		if err := c.bindRoles(ctx, account, username, file); err != nil {
			return nil, fmt.Errorf("bind %s to the roles in %s: %w", username, file, err)
		}
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))}}
	if err := c.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, fmt.Errorf("request a token for %s: %w", username, err)
	}
	config := rest.CopyConfig(c.Config)
	config.BearerToken = request.Status.Token
	return c.identity(username, config)
}

func (c *Cluster) bindRoles(ctx context.Context, account *corev1.ServiceAccount, username, file string) error {
	manifests, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	objects, err := Decode(manifests)
	if err != nil {
		return err
	}
	for _, object := range objects {
		var role rbacv1.Role
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role); err != nil {
			return err
		}
		meta := metav1.ObjectMeta{Name: role.Name + ":" + account.Namespace + ":" + account.Name}
		ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: role.Kind, Name: role.Name}
		subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}}
		var binding client.Object = &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}
		if role.Kind == "Role" {
			meta.Namespace = account.Namespace
			object.SetNamespace(account.Namespace)
			binding = &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects}
		}
		if err := c.ensure(ctx, object, binding); err != nil {
			return err
		}
		if err := c.awaitRule(ctx, username, meta.Namespace, role.Rules[0]); err != nil {
			return err
		}
	}
	return nil
}

// awaitRule waits for the authorizer, whose cache lags behind a new binding.
func (c *Cluster) awaitRule(ctx context.Context, username, namespace string, rule rbacv1.PolicyRule) error {
	attributes := &authorizationv1.ResourceAttributes{
		Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0], Resource: rule.Resources[0],
	}
	if len(rule.ResourceNames) > 0 {
		attributes.Name = rule.ResourceNames[0]
	}
	return program.Poll(ctx, func(ctx context.Context) error {
		review := &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: username, ResourceAttributes: attributes},
		}
		if err := c.Client.Create(ctx, review); err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("%s may not yet %s %s", username, attributes.Verb, attributes.Resource)
		}
		return nil
	})
}

func (c *Cluster) ensure(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := c.Client.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("create %s: %w", object.GetName(), err)
		}
	}
	return nil
}

func (c *Cluster) identity(username string, config *rest.Config) (*Identity, error) {
	id := &Identity{Username: username, Config: config, Kubeconfig: c.path("kubeconfig-" + rand.Text()[:8])}
	const name = "cistern-local"
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, id.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("write the kubeconfig of %s: %w", username, err)
	}
	if id.Client, err = client.NewWithWatch(config, client.Options{Scheme: c.scheme}); err != nil {
		return nil, fmt.Errorf("make a client for %s: %w", username, err)
	}
	return id, nil
}

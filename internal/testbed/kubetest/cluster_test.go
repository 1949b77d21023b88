package kubetest

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAServiceAccountHasOnlyItsRolesAcrossARestart(t *testing.T) {
	ctx, c := t.Context(), New(t, Options{Audit: true})
	reader, err := c.ServiceAccount(ctx, "home", "reader", "testdata/roles.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if err := Apply(ctx, c.Client, "home", []byte("# empty\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: away}}")); err != nil {
		t.Fatal(err)
	}
	if err := c.APIServer.Restart(ctx); err != nil {
		t.Fatal(err)
	}

	if err := reader.Client.Get(ctx, client.ObjectKey{Name: "away"}, &corev1.Namespace{}); err != nil {
		t.Errorf("under the ClusterRole: %v", err)
	}
	if err := reader.Client.List(ctx, &corev1.ConfigMapList{}, client.InNamespace("home")); err != nil {
		t.Errorf("under the Role: %v", err)
	}
	if err := reader.Client.List(ctx, &corev1.ConfigMapList{}, client.InNamespace("away")); !apierrors.IsForbidden(err) {
		t.Errorf("outside the Role's namespace: %v, want Forbidden", err)
	}

	requests, err := c.Requests()
	if err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(requests, func(r Request) bool {
		return r.User.Username == reader.Username && r.ObjectRef.Namespace == "away" && r.ResponseStatus.Code == http.StatusForbidden
	}) {
		t.Errorf("the refusal is not among the %d audited requests", len(requests))
	}
}

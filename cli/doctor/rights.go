package doctor

import (
	"context"
	"strings"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/cistern-storage/cistern/cli/internal/output"
	"github.com/cistern-storage/cistern/deploy"
)

const reinstall = "install or upgrade the chart as docs/install.md says"

type right = authorizationv1.ResourceAttributes

// componentOf returns the command that runs under a ServiceAccount, by the chart's fixed names.
func componentOf(account string) string {
	switch {
	case account == "cistern-controller", account == "cistern-backup-controller":
		return strings.TrimPrefix(account, "cistern-")
	case strings.HasPrefix(account, "cistern-provisioner-"):
		return "provisioner"
	}
	return ""
}

// checkRights asks the API server whether each component may do all that its
// role says, and whether it can read Secrets that it should not.
func (e *exam) checkRights(ctx context.Context) error {
	var accounts corev1.ServiceAccountList
	if err := e.ListAll(ctx, e.home, &accounts); err != nil {
		return err
	}
	before, checked := len(e.findings), 0
	for _, account := range accounts.Items {
		if component := componentOf(account.Name); component != "" {
			checked++
			if err := e.checkAccount(ctx, account, component); err != nil {
				return err
			}
		}
	}
	if checked == 0 {
		e.report(failed, "none of Cistern's ServiceAccounts exists", reinstall)
		return nil
	}
	for _, name := range []string{"cistern-provisioners", "cistern-tenants"} {
		for _, object := range []client.Object{&admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{}} {
			if err := e.Get(ctx, client.ObjectKey{Name: name}, object); apierrors.IsNotFound(err) {
				e.report(warned, "the admission policy "+name+" or its binding is missing", reinstall+"; docs/security.md says what it prevents")
				break
			} else if err != nil {
				return e.Explain(err)
			}
		}
	}
	if len(e.findings) == before {
		e.pass(output.Count(checked, "ServiceAccount") + " checked: no right is missing, none lists Secrets, and the admission policies are in place")
	}
	return nil
}

func (e *exam) checkAccount(ctx context.Context, account corev1.ServiceAccount, component string) error {
	needed, err := neededRights(component, account.Namespace)
	if err != nil {
		return err
	}
	unwanted := []right{{Verb: "list", Resource: "secrets"}, {Verb: "watch", Resource: "secrets"}, {Verb: "patch", Resource: "secrets"}}
	if component != "backup-controller" {
		unwanted = append(unwanted, right{Verb: "get", Resource: "secrets"})
	}
	lacking, err := e.rightsThatAre(ctx, account, needed, false)
	if err != nil {
		return err
	}
	excess, err := e.rightsThatAre(ctx, account, unwanted, true)
	if err != nil {
		return err
	}
	name := "ServiceAccount " + client.ObjectKeyFromObject(&account).String()
	if len(lacking) > 0 {
		e.report(failed, name+" may not "+some(lacking), reinstall+", which restores its roles")
	}
	if len(excess) > 0 {
		e.report(warned, name+" may "+some(excess)+" in every namespace", "remove the binding that allows it; Cistern does not need that")
	}
	return nil
}

// rightsThatAre describes those of the rights that are allowed, or those that are not.
func (e *exam) rightsThatAre(ctx context.Context, account corev1.ServiceAccount, rights []right, allowed bool) ([]string, error) {
	reviews := make([]authorizationv1.SubjectAccessReview, len(rights))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range rights {
		reviews[i].Spec = authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + account.Namespace + ":" + account.Name,
			Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + account.Namespace},
			ResourceAttributes: &rights[i],
		}
		group.Go(func() error { return e.Create(ctx, &reviews[i]) })
	}
	if err := group.Wait(); err != nil {
		return nil, e.Explain(err)
	}
	var matching []string
	for i, r := range rights {
		if reviews[i].Status.Allowed == allowed {
			matching = append(matching, r.Verb+" "+strings.TrimSuffix(r.Resource+"/"+r.Subresource, "/"))
		}
	}
	return matching, nil
}

// neededRights spells out a component's generated roles.
func neededRights(component, namespace string) ([]right, error) {
	roles, err := deploy.Roles(component)
	var rights []right
	for _, role := range roles {
		scope := ""
		if role.Kind == "Role" {
			scope = namespace
		}
		for _, rule := range role.Rules {
			rights = append(rights, expand(rule, scope)...)
		}
	}
	return rights, err
}

func expand(rule rbacv1.PolicyRule, namespace string) []right {
	names := rule.ResourceNames
	if len(names) == 0 {
		names = []string{""}
	}
	var rights []right
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			resource, subresource, _ := strings.Cut(resource, "/")
			for _, verb := range rule.Verbs {
				for _, name := range names {
					rights = append(rights, right{Namespace: namespace, Verb: verb, Group: group, Resource: resource, Subresource: subresource, Name: name})
				}
			}
		}
	}
	return rights
}

package iam

import (
	"context"
	"net/url"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/cistern-storage/cistern/driver/internal/backend"
	"github.com/cistern-storage/cistern/driver/internal/policy"
)

// The limits of AWS, in characters and in managed policies for a user.
const (
	inlineLimit  = 2048
	managedLimit = 6144
	maxManaged   = 10
)

const inlineName = "cistern"

// ensurePolicies prefers an inline policy, because an account has few managed ones to spare.
func (c users) ensurePolicies(ctx context.Context, u backend.User) error {
	if doc := c.dialect.Document(u.Grants); c.aws && len(doc.String()) <= inlineLimit {
		if err := EnsureInline(ctx, c.api, u.Name, doc); err != nil {
			return err
		}
		_, err := c.keepOnlyRights(ctx, u.Name, true, nil)
		return err
	}
	docs := c.dialect.Split(u.Grants, managedLimit)
	if len(docs) > maxManaged {
		return backend.ErrTooManyBuckets
	}
	existing, err := c.managed(ctx, u.Name)
	if err != nil {
		return err
	}
	arns := make([]string, len(docs))
	for i, name := range backend.PolicyNames(u.Name, len(docs)) {
		if arns[i], err = c.ensureManaged(ctx, u.Name, name, docs[i], existing); err != nil {
			return backend.Failed(err, "writing policy "+name)
		}
	}
	attached, err := c.keepOnlyRights(ctx, u.Name, false, arns)
	if err != nil {
		return err
	}
	for _, arn := range arns {
		if slices.Contains(attached, arn) {
			continue
		}
		if _, err := c.api.AttachUserPolicy(ctx, &iam.AttachUserPolicyInput{UserName: &u.Name, PolicyArn: &arn}); err != nil {
			return backend.Failed(err, "attaching policies to user "+u.Name)
		}
	}
	return nil
}

// EnsureInline gives a user the driver's inline policy.
func EnsureInline(ctx context.Context, api *iam.Client, user string, doc policy.Document) error {
	current, err := api.GetUserPolicy(ctx, &iam.GetUserPolicyInput{UserName: &user, PolicyName: aws.String(inlineName)})
	if unlessAbsent(err) != nil {
		return backend.Failed(err, "reading the policy of user "+user)
	}
	if err == nil && matches(doc, current.PolicyDocument) {
		return nil
	}
	return PutInline(ctx, api, user, doc)
}

// PutInline is EnsureInline for a user that is known to lack the policy.
func PutInline(ctx context.Context, api *iam.Client, user string, doc policy.Document) error {
	_, err := api.PutUserPolicy(ctx, &iam.PutUserPolicyInput{UserName: &user, PolicyName: aws.String(inlineName), PolicyDocument: aws.String(doc.String())})
	return backend.Failed(err, "writing the policy of user "+user)
}

// RemoveInline removes a user's inline policies, but for the driver's if keepOurs is set.
func RemoveInline(ctx context.Context, api *iam.Client, user string, keepOurs bool) error {
	names, err := all(ctx, iam.NewListUserPoliciesPaginator(api, &iam.ListUserPoliciesInput{UserName: &user}),
		func(page *iam.ListUserPoliciesOutput) []string { return page.PolicyNames })
	for _, name := range names {
		if err == nil && (!keepOurs || name != inlineName) {
			_, err = api.DeleteUserPolicy(ctx, &iam.DeleteUserPolicyInput{UserName: &user, PolicyName: &name})
		}
	}
	return backend.Failed(err, "removing inline policies of user "+user)
}

// matches undoes the URL encoding in which IAM returns documents.
func matches(doc policy.Document, stored *string) bool {
	text, err := url.PathUnescape(aws.ToString(stored))
	return err == nil && doc.Matches(text)
}

// keepOnlyRights takes from a user all but the named policies, and returns those of them that are attached.
func (c users) keepOnlyRights(ctx context.Context, user string, inline bool, arns []string) (attached []string, err error) {
	if c.aws {
		if err := RemoveInline(ctx, c.api, user, inline); err != nil {
			return nil, err
		}
		if err := c.leaveGroups(ctx, user); err != nil {
			return nil, backend.Failed(err, "taking user "+user+" out of groups")
		}
	}
	policies, err := all(ctx, iam.NewListAttachedUserPoliciesPaginator(c.api, &iam.ListAttachedUserPoliciesInput{UserName: &user}),
		func(page *iam.ListAttachedUserPoliciesOutput) []types.AttachedPolicy { return page.AttachedPolicies })
	for _, p := range policies {
		if arn := aws.ToString(p.PolicyArn); slices.Contains(arns, arn) {
			attached = append(attached, arn)
		} else if err == nil {
			_, err = c.api.DetachUserPolicy(ctx, &iam.DetachUserPolicyInput{UserName: &user, PolicyArn: &arn})
		}
	}
	return attached, backend.Failed(err, "detaching policies from user "+user)
}

func (c users) leaveGroups(ctx context.Context, user string) error {
	groups, err := all(ctx, iam.NewListGroupsForUserPaginator(c.api, &iam.ListGroupsForUserInput{UserName: &user}),
		func(page *iam.ListGroupsForUserOutput) []types.Group { return page.Groups })
	for _, group := range groups {
		if err == nil {
			_, err = c.api.RemoveUserFromGroup(ctx, &iam.RemoveUserFromGroupInput{UserName: &user, GroupName: group.GroupName})
		}
	}
	return err
}

// policyPath is one for each user, so that a listing finds its policies, attached or not, and no others.
func (c users) policyPath(user string) *string {
	if !c.aws {
		return nil
	}
	return aws.String(c.path + user + "/")
}

func (c users) managed(ctx context.Context, user string) ([]types.Policy, error) {
	policies, err := all(ctx, iam.NewListPoliciesPaginator(c.api, &iam.ListPoliciesInput{Scope: types.PolicyScopeTypeLocal, PathPrefix: c.policyPath(user)}),
		func(page *iam.ListPoliciesOutput) []types.Policy { return page.Policies })
	names := backend.PolicyNames(user, maxManaged)
	return slices.DeleteFunc(policies, func(p types.Policy) bool { return !slices.Contains(names, aws.ToString(p.PolicyName)) }),
		backend.Failed(err, "listing the policies of user "+user)
}

func (c users) ensureManaged(ctx context.Context, user, name string, doc policy.Document, existing []types.Policy) (arn string, err error) {
	if i := slices.IndexFunc(existing, func(p types.Policy) bool { return aws.ToString(p.PolicyName) == name }); i >= 0 {
		p := existing[i]
		current, err := c.api.GetPolicyVersion(ctx, &iam.GetPolicyVersionInput{PolicyArn: p.Arn, VersionId: p.DefaultVersionId})
		if err != nil || matches(doc, current.PolicyVersion.Document) {
			return aws.ToString(p.Arn), err
		}
		if c.aws {
			return aws.ToString(p.Arn), c.newVersion(ctx, p.Arn, doc)
		}
		if _, err := c.api.DetachUserPolicy(ctx, &iam.DetachUserPolicyInput{UserName: &user, PolicyArn: p.Arn}); unlessAbsent(err) != nil {
			return "", err
		}
		if _, err := c.api.DeletePolicy(ctx, &iam.DeletePolicyInput{PolicyArn: p.Arn}); err != nil {
			return "", err
		}
	}
	out, err := c.api.CreatePolicy(ctx, &iam.CreatePolicyInput{PolicyName: &name, Path: c.policyPath(user), PolicyDocument: aws.String(doc.String())})
	if err != nil {
		return "", err
	}
	return aws.ToString(out.Policy.Arn), nil
}

func (c users) newVersion(ctx context.Context, arn *string, doc policy.Document) error {
	if err := c.deleteOldVersions(ctx, arn); err != nil {
		return err
	}
	_, err := c.api.CreatePolicyVersion(ctx, &iam.CreatePolicyVersionInput{PolicyArn: arn, PolicyDocument: aws.String(doc.String()), SetAsDefault: true})
	return err
}

// deleteOldVersions makes way: a policy holds five versions, and cannot be deleted with more than one.
func (c users) deleteOldVersions(ctx context.Context, arn *string) error {
	versions, err := all(ctx, iam.NewListPolicyVersionsPaginator(c.api, &iam.ListPolicyVersionsInput{PolicyArn: arn}),
		func(page *iam.ListPolicyVersionsOutput) []types.PolicyVersion { return page.Versions })
	for _, v := range versions {
		if err == nil && !v.IsDefaultVersion {
			_, err = c.api.DeletePolicyVersion(ctx, &iam.DeletePolicyVersionInput{PolicyArn: arn, VersionId: v.VersionId})
		}
	}
	return err
}

func (c users) deleteManaged(ctx context.Context, user string) error {
	policies, err := c.managed(ctx, user)
	if err != nil {
		return err
	}
	for _, p := range policies {
		if c.aws {
			err = c.deleteOldVersions(ctx, p.Arn)
		}
		if err == nil {
			_, err = c.api.DeletePolicy(ctx, &iam.DeletePolicyInput{PolicyArn: p.Arn})
		}
		if err != nil {
			return backend.Failed(err, "removing policy "+aws.ToString(p.PolicyName))
		}
	}
	return nil
}

{{- if .Values.admissionPolicies }}
{{- $prefix := printf "system:serviceaccount:%s:cistern-provisioner-" .Release.Namespace }}
{{- $labels := include "cistern.labels" (dict "component" "admission") | nindent 4 }}
# RBAC cannot say "only its own Secrets", and the reply to an update or a delete
# holds the Secret. This policy keeps a provisioner from all the others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cistern-provisioners
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [objectstorage.k8s.io]
        apiVersions: [v1alpha2]
        resources: [buckets, buckets/status, bucketaccesses, bucketaccesses/status]
        operations: [UPDATE]
  matchConditions:
    - name: by-a-provisioner
      expression: request.userInfo.username.startsWith('{{ $prefix }}')
  variables:
    - name: driver
      expression: request.userInfo.username.substring({{ len $prefix }})
    - name: resource
      expression: request.resource.resource
  validations:
    - reason: Forbidden
      message: a provisioner may touch only the Opaque Secrets that carry its driver's label
      expression: >-
        variables.resource != 'secrets' || [object, oldObject].all(s, s == null || (
          s.type == 'Opaque' &&
          s.metadata.?labels[?'cistern.dev/driver'].orValue('') == variables.driver &&
          s.metadata.?labels[?'cistern.dev/access-uid'].orValue('') != ''))
    - reason: Forbidden
      message: a provisioner may not move a Secret to another access
      expression: >-
        variables.resource != 'secrets' || request.operation != 'UPDATE' ||
        object.metadata.?labels[?'cistern.dev/access-uid'].orValue('') ==
        oldObject.metadata.?labels[?'cistern.dev/access-uid'].orValue('')
    - reason: Forbidden
      message: a provisioner may change only the Buckets of its own driver
      expression: variables.resource != 'buckets' || oldObject.spec.driverName == variables.driver
    - reason: Forbidden
      message: a provisioner may change only the accesses that were handed to its driver
      expression: variables.resource != 'bucketaccesses' || oldObject.?status.?driverName.orValue('') == variables.driver
---
# Whoever can remove the finalizer, or forge the annotation that says that
# cleanup is done, can delete an access and keep its keys.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cistern-tenants
  labels: {{- $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [CREATE, UPDATE]
      - apiGroups: [objectstorage.k8s.io]
        apiVersions: [v1alpha2]
        resources: [bucketclaims, bucketaccesses]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-an-unrelated-secret
      expression: >-
        request.resource.resource != 'secrets' || [object, oldObject].exists(o,
          o != null && 'objectstorage.k8s.io/protection' in o.metadata.?finalizers.orValue([]))
  variables:
    # Cistern's components and the cluster's administrators have this right in all namespaces.
    - name: trusted
      expression: >-
        ['update', 'patch'].exists(verb,
          authorizer.group('objectstorage.k8s.io').resource('bucketaccesses').subresource('status').check(verb).allowed())
    - name: isSecret
      expression: request.resource.resource == 'secrets'
    # Each of the next two holds a value for the new object, then one for the old.
    - name: protected
      expression: >-
        [object, oldObject].map(o, o != null && 'objectstorage.k8s.io/protection' in o.metadata.?finalizers.orValue([]))
    - name: annotations
      expression: >-
        [object, oldObject].map(o, o == null ? {} : o.metadata.?annotations.orValue({}))
  validations:
    - reason: Forbidden
      message: only Cistern and cluster administrators may add or remove the finalizer objectstorage.k8s.io/protection
      expression: variables.protected[0] == variables.protected[1] || variables.trusted
    - reason: Forbidden
      message: only Cistern and cluster administrators may change annotations under objectstorage.k8s.io/
      expression: >-
        variables.isSecret || variables.annotations.all(annotations, annotations.all(key,
          !key.startsWith('objectstorage.k8s.io/') ||
          variables.annotations.all(other, key in other && other[key] == annotations[key])
        )) || variables.trusted
    - reason: Forbidden
      message: only Cistern and cluster administrators may change the labels cistern.dev/driver and cistern.dev/access-uid
      expression: >-
        !variables.isSecret || oldObject == null || ['cistern.dev/driver', 'cistern.dev/access-uid'].all(key,
          object.metadata.?labels[?key].orValue('') == oldObject.metadata.?labels[?key].orValue('')
        ) || variables.trusted
{{- range list "cistern-provisioners" "cistern-tenants" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels: {{- $labels }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}

{{- /* Namespaced kinds only, and never their status: that is what the components trust. */ -}}
{{- $kinds := dict "objectstorage.k8s.io" (list "bucketclaims" "bucketaccesses") }}
{{- if .Values.backups.enabled }}
{{- $_ := set $kinds "backup.cistern.dev" (list "backuprepositories" "backupschedules" "snapshotexports" "volumebackups" "volumegroupbackups") }}
{{- end }}
{{- $read := list "get" "list" "watch" }}
{{- $write := list "create" "update" "patch" "delete" "deletecollection" }}
{{- range $role, $verbs := dict "view" $read "edit" (concat $read $write) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cistern-{{ $role }}
  labels:
    {{- include "cistern.labels" (dict "component" "tenant") | nindent 4 }}
    {{- if $.Values.aggregateRoles }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- if eq $role "edit" }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
    {{- end }}
rules:
  {{- range $group, $resources := $kinds }}
  - apiGroups: [{{ $group }}]
    resources: [{{ join ", " $resources }}]
    verbs: [{{ join ", " $verbs }}]
  {{- end }}
{{- end }}

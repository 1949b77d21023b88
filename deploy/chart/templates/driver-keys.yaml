{{- /*
A key made by a template would change each time a GitOps tool renders the chart.
A Job creates each one that is absent instead, outside the release, so that no
upgrade, rollback or uninstall touches it.
*/ -}}
{{- $secrets := list }}
{{- range $name, $backend := .Values.backends }}
{{- if not $backend.driverKeySecret }}
{{- $secrets = append $secrets (printf "cistern-driver-key-%s" $name) }}
{{- end }}
{{- end }}
{{- if $secrets }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $self := dict "root" . "component" "driver-key" "name" "cistern-driver-key" "annotations" $hook }}
{{- $metadata := dict "name" $self.name "namespace" .Release.Namespace "labels" (include "cistern.labels" $self | fromYaml) "annotations" $hook }}
{{ include "cistern.serviceAccount" $self }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $self.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $self.name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $metadata | toYaml | nindent 2 }}
spec:
  template:
    metadata:
      labels: {{- merge (include "cistern.labels" $self | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $self.name }}
      restartPolicy: OnFailure
      {{- include "cistern.podSettings" . | nindent 6 }}
      containers:
        - name: driver-key
          {{- include "cistern.container" (dict "root" . "resources" .Values.driver.resources) | nindent 10 }}
          args: {{ concat (list "driver-key") $secrets | toJson }}
          volumeMounts:
            {{- include "cistern.tokenMount" . | nindent 12 }}
      volumes:
        {{- include "cistern.tokenVolume" . | nindent 8 }}
{{- end }}

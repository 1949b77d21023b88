{{- /* The files in rbac/ are generated from the code that needs the rights. */ -}}
{{- $components := dict "controller" true "provisioner" .Values.backends "backup-controller" .Values.backups.enabled }}
{{- range $component, $wanted := $components }}
{{- if $wanted }}
{{- $file := printf "rbac/%s.yaml" $component }}
{{- range $.Files.Get $file | required (printf "the chart lacks %s" $file) | splitList "---\n" }}
{{- with fromYaml . }}
{{- $_ := set .metadata "labels" (include "cistern.labels" (dict "component" $component) | fromYaml) }}
{{- if eq .kind "Role" }}
{{- $_ := set .metadata "namespace" $.Release.Namespace }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

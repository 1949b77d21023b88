{{- /*
The files in rbac/ are generated from the code that needs the rights. The
provisioner's roles come without a back end too, for another vendor's driver.
*/ -}}
{{- $components := dict "controller" true "provisioner" true "backup-controller" .Values.backups.enabled }}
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

{{- $self := dict "root" . "component" "controller" "name" "cistern-controller" "account" "cistern-controller" -}}
{{ include "cistern.serviceAccount" $self }}
{{- include "cistern.bindings" (merge (dict "accounts" (list $self.account)) $self) }}
---
{{ include "cistern.deployment" $self }}
      containers:
        {{- include "cistern.reconciler" (dict "root" . "component" "controller" "values" .Values.controller "args" list) | nindent 8 }}
      volumes:
        {{- include "cistern.tokenVolume" . | nindent 8 }}

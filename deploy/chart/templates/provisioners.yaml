{{- $accounts := list }}
{{- range $name, $backend := .Values.backends }}
{{- $driverName := include "cistern.driverName" $backend }}
{{- /* The admission policy reads the driver's name from the account's. */}}
{{- $account := printf "cistern-provisioner-%s" $driverName }}
{{- if has $account $accounts }}
{{- fail (printf "backends.%s: another back end has the driverName %s; give each its own" $name $driverName) }}
{{- end }}
{{- $accounts = append $accounts $account }}
{{- $self := dict "root" $ "component" "provisioner" "backend" $name }}
{{- if eq $backend.type "aws" }}
{{- /* EKS would otherwise give the driver's IAM role to both containers. */}}
{{- $_ := set $self "podAnnotations" (dict "eks.amazonaws.com/skip-containers" "provisioner") }}
{{- end }}
---
{{ include "cistern.serviceAccount" (merge (dict "name" $account "annotations" $backend.serviceAccountAnnotations) $self) }}
---
{{ include "cistern.deployment" (merge (dict "name" (printf "cistern-provisioner-%s" $name) "account" $account) $self) }}
      # As a sidecar, the driver starts before the provisioner and stops after it.
      initContainers:
        - name: driver
          restartPolicy: Always
          {{- include "cistern.container" (dict "root" $ "resources" $.Values.driver.resources) | nindent 10 }}
          args:
            - driver
            - --name={{ $driverName }}
            - --backend={{ $backend.type }}
            - --metrics-bind-address=:8082
            - --driver-key-file=/etc/cistern/driver-key
            {{- if $backend.credentialsSecret }}
            - --access-key-id-file=/etc/cistern/access-key-id
            - --secret-access-key-file=/etc/cistern/secret-access-key
            {{- end }}
            {{- if $backend.ca }}
            - --ca-file=/etc/cistern/ca.crt
            {{- end }}
            {{- range $flag, $value := dict "s3-endpoint" $backend.endpoint "public-endpoint" $backend.publicEndpoint "region" $backend.region "state-bucket" $backend.stateBucket }}
            {{- with $value }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- range $backend.driverArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $backend.driverEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: driver-metrics, containerPort: 8082}
          livenessProbe:
            httpGet: {path: /healthz, port: 8082}
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /var/lib/cosi}
            - {name: driver-secrets, mountPath: /etc/cistern, readOnly: true}
      containers:
        {{- $args := list (printf "--resync=%s" $.Values.provisioner.resync) }}
        {{- include "cistern.reconciler" (dict "root" $ "component" "provisioner" "values" $.Values.provisioner "args" $args) | nindent 8 }}
            - {name: socket, mountPath: /var/lib/cosi}
      volumes:
        {{- include "cistern.tokenVolume" $ | nindent 8 }}
        - name: socket
          emptyDir: {sizeLimit: 1Mi}
        - name: driver-secrets
          projected:
            sources:
              - secret:
                  name: {{ $backend.driverKeySecret | default (printf "cistern-driver-key-%s" $name) | quote }}
                  items: [{key: CISTERN_DRIVER_KEY, path: driver-key}]
              {{- with $backend.credentialsSecret }}
              - secret:
                  name: {{ quote . }}
                  items:
                    - {key: AWS_ACCESS_KEY_ID, path: access-key-id}
                    - {key: AWS_SECRET_ACCESS_KEY, path: secret-access-key}
              {{- end }}
              {{- with $backend.ca }}
              - {{ .secret | empty | ternary "configMap" "secret" }}:
                  name: {{ .secret | default .configMap | quote }}
                  items: [{key: {{ .key | default "ca.crt" | quote }}, path: ca.crt}]
              {{- end }}
{{- end }}
{{- with $accounts }}
{{- include "cistern.bindings" (dict "root" $ "component" "provisioner" "accounts" .) }}
{{- end }}

{{- $name := include "phasegate.name" . }}
{{- $component := list . "operator" }}
{{- $operator := .Values.operator }}
{{- if .Values.watchNamespaces }}
{{- $watched := append .Values.watchNamespaces .Release.Namespace }}
{{- if and .Values.defaultCertificate (not (has (dir .Values.defaultCertificate) $watched)) }}
{{- fail "defaultCertificate must be in the release's namespace or in one of watchNamespaces." }}
{{- end }}
{{- $nginxConfigMap := .Values.nginxConfigMap | default "ingress-nginx/ingress-nginx-controller" }}
{{- if and .Values.nginxCompat (not (has (dir $nginxConfigMap) $watched)) }}
{{- fail (printf "nginxConfigMap (%s) must be in the release's namespace or in one of watchNamespaces." $nginxConfigMap) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "phasegate.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $operator.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "phasegate.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "phasegate.podLabels" $component | nindent 8 }}
      {{- with $operator.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-operator
      {{- include "phasegate.podDefaults" . | nindent 6 }}
      {{- include "phasegate.scheduling" $component | trim | nindent 6 }}
      containers:
        - name: operator
          {{- include "phasegate.containerDefaults" (list . .Values.image) | nindent 10 }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --name={{ $name }}
            - --ingress-class={{ .Values.ingressClass.name }}
            - --feed=:9443
            - --admin=:9091
            {{- if .Values.webhook.enabled }}
            - --webhook=:9444
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- if .Values.nginxCompat }}
            - --nginx-compat
            {{- with .Values.nginxConfigMap }}
            - --nginx-configmap={{ . }}
            {{- end }}
            {{- end }}
            - --nginx-limit-scope={{ .Values.nginxLimitScope }}
            {{- with .Values.defaultCertificate }}
            - --default-certificate={{ . }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- range $operator.publishAddresses }}
            - {{ printf "--publish-address=%s" . | quote }}
            {{- end }}
            {{- range $operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $operator.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: feed, containerPort: 9443}
            - {name: webhook, containerPort: 9444}
            - {name: admin, containerPort: 9091}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml $operator.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Private keys pass through it, so it must not be a disk.
        - name: tmp
          emptyDir: {medium: Memory}
---
{{ include "phasegate.disruptionBudget" $component }}

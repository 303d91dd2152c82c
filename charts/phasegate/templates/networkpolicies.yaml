{{- define "phasegate.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "phasegate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "phasegate.selector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}

{{- define "phasegate.peer" -}}
{{ dict "podSelector" (dict "matchLabels" (include "phasegate.selector" . | fromYaml)) | toJson }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{ include "phasegate.networkPolicy" (list . "proxy") }}
  ingress:
    - ports: [{port: 8080}, {port: 8443}]
    - ports: [{port: 9090}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
---
{{ include "phasegate.networkPolicy" (list . "operator") }}
  ingress:
    - ports: [{port: 9443}]
      from:
        - {{ include "phasegate.peer" (list . "proxy") }}
    # No selector can name the API server.
    - ports: [{port: 9444}]
    - ports: [{port: 9091}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- if not .Values.redis.external.url }}
---
{{ include "phasegate.networkPolicy" (list . "redis") }}
  ingress:
    - ports: [{port: 6379}]
      from:
        - {{ include "phasegate.peer" (list . "proxy") }}
        - {{ include "phasegate.peer" (list . "test") }}
    - ports: [{port: 6379}, {port: 6380}, {port: 16379}]
      from:
        - {{ include "phasegate.peer" (list . "redis") }}
{{- end }}
{{- end }}

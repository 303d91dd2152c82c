{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phasegate.labelled" (list . "dashboard" .Values.monitoring.dashboardLabels) | nindent 2 }}
data:
  phasegate.json: |
    {{- .Files.Get "files/monitoring/dashboard.json" | nindent 4 }}
{{- end }}

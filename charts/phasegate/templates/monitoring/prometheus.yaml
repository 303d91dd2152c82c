{{- $monitoring := .Values.monitoring }}
{{- $job := printf "%s-metrics" (include "phasegate.name" .) }}
{{- if $monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "phasegate.labelled" (list . "metrics" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "phasegate.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: admin
      {{- with $monitoring.interval }}
      interval: {{ . }}
      {{- end }}
      {{- with $monitoring.metricRelabelings }}
      metricRelabelings: {{ toJson . }}
      {{- end }}
{{- end }}
{{- if $monitoring.alerts }}
{{- $scope := printf "namespace=%q, job=%q" .Release.Namespace $job }}
{{- $group := first (.Files.Get "files/monitoring/rules.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $group.rules }}
{{- if not (has .alert $monitoring.disabledAlerts) }}
{{- $rules = append $rules (set . "expr" (replace "RELEASE" $scope .expr)) }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "phasegate.labelled" (list . "alerts" $monitoring.labels) | nindent 2 }}
spec:
  groups: {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}

{{- with .Values.proxy.autoscaling }}
{{- if .enabled }}
{{- if ne $.Values.proxy.kind "Deployment" }}
{{- fail "proxy.autoscaling needs proxy.kind=Deployment: a DaemonSet runs one pod on each node." }}
{{- end }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "proxy.autoscaling.minReplicas is above maxReplicas." }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "phasegate.metadata" (list $ "proxy") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "phasegate.name" $ }}-proxy}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPUUtilization }}}
{{- end }}
{{- end }}

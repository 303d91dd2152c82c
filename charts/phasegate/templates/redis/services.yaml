{{- if not .Values.redis.external.url }}
# Where clients ask for the slot map.
apiVersion: v1
kind: Service
metadata: {{- include "phasegate.metadata" (list . "redis") | nindent 2 }}
spec:
  selector: {{- include "phasegate.redisSelector" . | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
# Where nodes find each other.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "phasegate.name" . }}-redis-{{ include "phasegate.redisShape" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "phasegate.labels" (list . "redis") | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "phasegate.redisSelector" . | nindent 4 }}
  ports:
    - {name: tcp-bus, port: 16379, targetPort: bus}
{{- end }}

apiVersion: v1
kind: Pod
metadata:
  {{- include "phasegate.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "phasegate.podDefaults" . | nindent 2 }}
  {{- range $field := list "nodeSelector" "tolerations" }}
  {{- with get $.Values.proxy $field }}
  {{- dict $field . | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: test
      {{- include "phasegate.containerDefaults" (list . .Values.image) | nindent 6 }}
      command: [python, -c, {{ .Files.Get "files/smoke.py" | quote }}]
      env:
        - name: PROXY_HOST
          value: {{ include "phasegate.name" . }}-proxy
        - name: PROXY_PORT
          value: {{ .Values.proxy.service.ports.http | default .Values.proxy.service.ports.https | quote }}
        - name: PLAIN_HTTP
          value: {{ and (hasKey .Values.proxy.service.ports "http") (not .Values.proxy.proxyProtocol) | quote }}
        {{- include "phasegate.redisEnv" . | nindent 8 }}
        {{- with .Values.proxy.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      resources:
        requests: {cpu: 10m, memory: 64Mi}
        limits: {memory: 128Mi}
      {{- with .Values.proxy.extraVolumeMounts }}
      volumeMounts: {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- with .Values.proxy.extraVolumes }}
  volumes: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- if .Values.ingressClass.create }}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingressClass.name | quote }}
  labels: {{- include "phasegate.labels" (list . "operator") | nindent 4 }}
  annotations:
    # Other releases leave this class alone.
    phasegate.dev/release: {{ .Release.Namespace }}/{{ include "phasegate.name" . }}
    {{- if .Values.ingressClass.default }}
    ingressclass.kubernetes.io/is-default-class: "true"
    {{- end }}
spec:
  controller: phasegate.dev/ingress-controller
{{- end }}

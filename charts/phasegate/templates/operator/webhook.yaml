{{- if .Values.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "phasegate.globalName" . }}
  labels: {{- include "phasegate.labels" (list . "operator") | nindent 4 }}
webhooks:
  - name: validate.phasegate.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # An outage must block no apply. What slips past closes its own locations.
    failurePolicy: Ignore
    timeoutSeconds: 5
    # The operator fills in caBundle, and a path that only the API server gets to know.
    clientConfig:
      service:
        name: {{ include "phasegate.name" . }}-operator
        namespace: {{ .Release.Namespace | quote }}
    {{- with .Values.watchNamespaces }}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values: {{ append . $.Release.Namespace | uniq | toJson }}
    {{- end }}
    rules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        resources: [ingresses]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      - apiGroups: [phasegate.dev]
        apiVersions: [v1alpha1]
        resources: [gatewaypolicies]
        operations: [CREATE, UPDATE]
        scope: Namespaced
{{- end }}

{{- define "phasegate.watchRules" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingresses]
  verbs: [get, list, watch]
- apiGroups: [phasegate.dev]
  resources: [gatewaypolicies]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [services, secrets, configmaps]
  verbs: [get, list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
- apiGroups: [networking.k8s.io]
  resources: [ingresses/status]
  verbs: [patch]
- apiGroups: [phasegate.dev]
  resources: [gatewaypolicies/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- /* A role and its binding. Takes root, name, rules and, unless cluster-wide, namespace. */}}
{{- define "phasegate.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- $metadata := pick . "name" "namespace" }}
{{- $_ := set $metadata "labels" (include "phasegate.labels" (list .root "operator") | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "phasegate.name" .root }}-operator
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "phasegate.clusterRules" -}}
- apiGroups: [networking.k8s.io]
  resources: [ingressclasses]
  verbs: [list, watch]
{{- if .Values.webhook.enabled }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "phasegate.globalName" . }}]
  verbs: [get, patch]
{{- end }}
{{- if not .Values.watchNamespaces }}
{{ include "phasegate.watchRules" . }}
{{- end }}
{{- end }}

{{- define "phasegate.ownRules" -}}
{{- $name := include "phasegate.name" . -}}
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-admin, {{ $name }}-authority, {{ $name }}-proxy-credentials, {{ $name }}-redis]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ $name }}-state]
  verbs: [get, update]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}-operator]
  verbs: [get, update]
{{- end }}

{{- $global := include "phasegate.globalName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "phasegate.metadata" (list . "operator") | nindent 2 }}
{{- include "phasegate.grant" (dict "root" . "name" $global "rules" (include "phasegate.clusterRules" .)) }}
{{- include "phasegate.grant" (dict "root" . "name" (printf "%s-operator" (include "phasegate.name" .)) "namespace" .Release.Namespace "rules" (include "phasegate.ownRules" .)) }}
{{- with .Values.watchNamespaces }}
{{- range append . $.Release.Namespace | uniq }}
{{- include "phasegate.grant" (dict "root" $ "name" $global "namespace" . "rules" (include "phasegate.watchRules" $)) }}
{{- end }}
{{- end }}

{{/* Short enough that, with the longest suffix, it is a valid StatefulSet name. */}}
{{- define "phasegate.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (contains "phasegate" $name) }}{{ $name = printf "%s-phasegate" $name }}{{ end -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if gt (len $name) 39 -}}
{{- printf "%s-%s" (trunc 32 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* For objects outside the release's namespace. */}}
{{- define "phasegate.globalName" -}}
{{ include "phasegate.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the templates below. */}}
{{- define "phasegate.selector" -}}
app.kubernetes.io/name: phasegate
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "phasegate.labels" -}}
{{- $root := first . -}}
{{ include "phasegate.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* The metadata of the object NAME-COMPONENT. */}}
{{- define "phasegate.metadata" -}}
name: {{ include "phasegate.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "phasegate.labels" . | nindent 2 }}
{{- end }}

{{/* No version label: an upgrade must not restart Redis pods that have not changed. */}}
{{- define "phasegate.podLabels" -}}
{{- $extra := (get (first .).Values (last .)).podLabels | default dict -}}
{{ merge (include "phasegate.selector" . | fromYaml) $extra | toYaml }}
{{- end }}

{{- define "phasegate.scheduling" -}}
{{- $values := get (first .).Values (last .) -}}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
topologySpreadConstraints:
{{- with $values.topologySpreadConstraints }}
  {{- toYaml . | nindent 2 }}
{{- else }}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "phasegate.selector" $ | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "phasegate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "phasegate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "phasegate.selector" . | nindent 6 }}
{{- end }}

{{- define "phasegate.podDefaults" -}}
{{- /* Service links would add PHASEGATE_* variables, which the commands read as options. */ -}}
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes (list $ IMAGE_VALUES). */}}
{{- define "phasegate.containerDefaults" -}}
{{- $image := last . -}}
{{- if $image.digest -}}
image: "{{ $image.repository }}@{{ $image.digest }}"
{{- else -}}
image: "{{ $image.repository }}:{{ $image.tag | default (first .).Chart.AppVersion }}"
{{- end }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* How a client finds Redis, bundled or external. */}}
{{- define "phasegate.redisEnv" -}}
{{- $name := printf "%s-redis" (include "phasegate.name" .) -}}
{{- $url := printf "redis://%s.%s.svc:6379?timeout=%s" $name .Release.Namespace .Values.redis.timeout -}}
{{- $secret := dict "name" $name "key" "password" -}}
{{- if .Values.redis.external.url -}}
{{- $url = .Values.redis.external.url -}}
{{- $secret = .Values.redis.external.passwordSecret -}}
{{- end -}}
- name: PHASEGATE_REDIS
  value: {{ $url | quote }}
{{- if $secret.name }}
- name: PHASEGATE_REDIS_PASSWORD
  valueFrom:
    secretKeyRef: {{- toYaml $secret | nindent 6 }}
{{- end }}
{{- end }}

{{/* Shards x pods in each. Every shape is a cluster of its own, so no slot ever has to move. */}}
{{- define "phasegate.redisShape" -}}
{{ .Values.redis.shards }}x{{ add1 .Values.redis.replicasPerShard }}
{{- end }}

{{- define "phasegate.redisSelector" -}}
{{ include "phasegate.selector" (list . "redis") }}
phasegate.dev/redis-shape: {{ include "phasegate.redisShape" . | quote }}
{{- end }}

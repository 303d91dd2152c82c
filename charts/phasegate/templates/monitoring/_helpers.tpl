{{/* Metadata with more labels. Takes (list $ COMPONENT LABELS). */}}
{{- define "phasegate.labelled" -}}
{{- $metadata := include "phasegate.metadata" (initial .) | fromYaml -}}
{{ merge $metadata (dict "labels" (last . | default dict)) | toYaml }}
{{- end }}

{{- $service := .Values.proxy.service }}
apiVersion: v1
kind: Service
metadata:
  {{- include "phasegate.metadata" (list . "proxy") | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  ipFamilyPolicy: {{ $service.ipFamilyPolicy }}
  {{- if or (ne $service.type "ClusterIP") $service.externalIPs }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  {{- with $service.externalIPs }}
  externalIPs: {{ toJson . }}
  {{- end }}
  {{- if eq $service.type "LoadBalancer" }}
  {{- with $service.loadBalancerClass }}
  loadBalancerClass: {{ quote . }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include "phasegate.selector" (list . "proxy") | nindent 4 }}
  ports:
    {{- range $port, $number := $service.ports }}
    - name: {{ $port }}
      port: {{ $number }}
      targetPort: {{ $port }}
      {{- with and (ne $service.type "ClusterIP") (get ($service.nodePorts | default dict) $port) }}
      nodePort: {{ . }}
      {{- end }}
    {{- end }}

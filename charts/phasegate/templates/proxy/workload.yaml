{{- $name := include "phasegate.name" . }}
{{- $component := list . "proxy" }}
{{- $proxy := .Values.proxy }}
{{- $isDeployment := eq $proxy.kind "Deployment" }}
{{- if and $proxy.proxyProtocol (not $proxy.trustedProxies) }}
{{- fail "proxy.proxyProtocol needs proxy.trustedProxies: the addresses of your load balancer." }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "phasegate.metadata" $component | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: {{ $proxy.kind }}
metadata: {{- include "phasegate.metadata" $component | nindent 2 }}
spec:
  {{- if and $isDeployment (not $proxy.autoscaling.enabled) }}
  replicas: {{ $proxy.replicas }}
  {{- end }}
  {{ ternary "strategy" "updateStrategy" $isDeployment }}:
    {{- if $proxy.hostPorts }}
    # The old pod has to give up the node's ports first.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "phasegate.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "phasegate.podLabels" $component | nindent 8 }}
      {{- with $proxy.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-proxy
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $proxy.drainDelaySeconds $proxy.drainTimeoutSeconds 5 }}
      {{- include "phasegate.podDefaults" . | nindent 6 }}
      {{- include "phasegate.scheduling" $component | trim | nindent 6 }}
      containers:
        - name: proxy
          {{- include "phasegate.containerDefaults" (list . .Values.image) | nindent 10 }}
          args:
            - proxy
            - --operator=https://{{ $name }}-operator.{{ .Release.Namespace }}.svc:9443
            - --credentials=/etc/phasegate/credentials
            - --drain-delay={{ $proxy.drainDelaySeconds }}s
            - --drain-timeout={{ $proxy.drainTimeoutSeconds }}s
            - --access-log={{ ternary "-" "off" $proxy.accessLog }}
            - {{ $proxy.accessLogFormat | default (ternary "nginx" "json" .Values.nginxCompat) | printf "--access-log-format=%s" | quote }}
            {{- with .Values.tracing.endpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            - --trace-percent={{ $.Values.tracing.percent }}
            {{- end }}
            {{- range $proxy.trustedProxies }}
            - {{ printf "--trusted-proxy=%s" . | quote }}
            {{- end }}
            {{- if $proxy.proxyProtocol }}
            - --proxy-protocol
            {{- end }}
            {{- range $proxy.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "phasegate.redisEnv" . | nindent 12 }}
            {{- if $proxy.workers }}
            - name: PHASEGATE_WORKERS
              value: {{ quote $proxy.workers }}
            {{- else if not (($proxy.resources).limits).cpu }}
            # With no limit, the proxy would start a worker for every CPU of the node.
            - name: PHASEGATE_WORKERS
              {{- if (($proxy.resources).requests).cpu }}
              valueFrom:
                resourceFieldRef: {resource: requests.cpu, divisor: "1"}
              {{- else }}
              value: "1"
              {{- end }}
            {{- end }}
            {{- with $proxy.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := dict "http" 8080 "https" 8443 "admin" 9090 }}
            - name: {{ $port }}
              containerPort: {{ $number }}
              {{- with get ($proxy.hostPorts | default dict) $port }}
              hostPort: {{ . }}
              {{- end }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 5
            # A node forwards to its last, stopping proxy only while this probe holds, and
            # a load balancer needs the whole drain delay to stop using that node.
            failureThreshold: {{ add (div $proxy.drainDelaySeconds 2) 2 }}
          resources: {{- toYaml $proxy.resources | nindent 12 }}
          volumeMounts:
            - {name: credentials, mountPath: /etc/phasegate/credentials, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- with $proxy.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        # The operator creates it. As it is not optional, the pod starts as soon as it exists.
        - name: credentials
          secret: {secretName: {{ $name }}-proxy-credentials}
        - name: tmp
          emptyDir: {medium: Memory}
        # A container runtime's own /dev/shm holds only 64 MiB.
        - name: shm
          emptyDir: {medium: Memory}
        {{- with $proxy.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if $isDeployment }}
---
{{ include "phasegate.disruptionBudget" $component }}
{{- end }}

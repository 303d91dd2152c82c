{{- if not .Values.redis.external.url }}
{{- $name := printf "%s-redis" (include "phasegate.name" .) }}
{{- $cluster := printf "%s-%s" $name (include "phasegate.redisShape" .) }}
{{- $component := list . "redis" }}
{{- $redis := .Values.redis }}
{{- $files := (.Files.Glob "files/redis/*").AsConfig }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "phasegate.metadata" $component | nindent 2 }}
data: {{- $files | nindent 2 }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $cluster }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "phasegate.labels" $component | nindent 4 }}
spec:
  serviceName: {{ $cluster }}
  replicas: {{ mul $redis.shards (add1 $redis.replicasPerShard) }}
  # No pod is ready until it has met the others.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "phasegate.redisSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "phasegate.podLabels" $component | nindent 8 }}
        phasegate.dev/redis-shape: {{ include "phasegate.redisShape" . | quote }}
      annotations:
        phasegate.dev/files-checksum: {{ sha256sum $files | quote }}
        {{- with $redis.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- include "phasegate.podDefaults" . | nindent 6 }}
      {{- include "phasegate.scheduling" $component | trim | nindent 6 }}
      containers:
        - name: redis
          {{- include "phasegate.containerDefaults" (list . $redis.image) | nindent 10 }}
          command: [sh, /etc/redis/node.sh, start]
          env:
            - {name: CLUSTER, value: {{ $cluster }}}
            - {name: SHARDS, value: {{ quote $redis.shards }}}
            - {name: PODS_PER_SHARD, value: {{ add1 $redis.replicasPerShard | quote }}}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: MEMORY_LIMIT
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports:
            - {name: redis, containerPort: 6379}
            - {name: replication, containerPort: 6380}
            - {name: bus, containerPort: 16379}
          readinessProbe:
            exec: {command: [sh, /etc/redis/node.sh, ready]}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [sh, /etc/redis/node.sh, alive]}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $redis.replicasPerShard }}
          lifecycle:
            preStop:
              exec: {command: [sh, /etc/redis/node.sh, hand-over]}
          {{- end }}
          resources: {{- toYaml $redis.resources | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /etc/redis, readOnly: true}
            - {name: tls, mountPath: /etc/redis-tls, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: files
          configMap: {name: {{ $name }}}
        - name: tls
          secret:
            secretName: {{ $name }}
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        - name: data
          emptyDir: {medium: Memory}
---
{{ include "phasegate.disruptionBudget" $component }}
{{- end }}

# Prefix of every object's name. By default it follows the release's name.
fullnameOverride: ""

image:
  # `make release` publishes a chart in which this names your registry.
  repository: localhost/phasegate
  # By default, the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

crds:
  # Installs and upgrades the GatewayPolicy CRD. It is never deleted.
  install: true

ingressClass:
  create: true
  name: phasegate
  # Also serve Ingresses that name no class.
  default: false

# Confines the operator, and its rights, to these namespaces and its own. Empty means all.
watchNamespaces: []

# A TLS Secret, as NAMESPACE/NAME, for hosts that have no certificate of their own.
defaultCertificate: ""

# Serve beside another controller: write nothing to Ingresses, and refuse no apply.
shadow: false

# Also serve class nginx, with ingress-nginx's defaults, quirks and access log.
nginxCompat: false
# With nginxCompat, its ConfigMap as NAMESPACE/NAME. By default that of a standard install.
nginxConfigMap: ""
# Whether limit-rps, limit-rpm and limit-connections count for each pod, or for the cluster.
nginxLimitScope: pod

webhook:
  enabled: true

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the metrics ports. Empty means the whole cluster.
  metricsFrom: []

monitoring:
  # A ServiceMonitor and a PrometheusRule. They need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # For both, as your Prometheus's selectors ask: often {release: kube-prometheus-stack}.
  labels: {}
  interval: ""
  metricRelabelings: []
  disabledAlerts: []
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  dashboardLabels: {grafana_dashboard: "1"}

tracing:
  # An OTLP/HTTP collector, such as http://collector.monitoring:4318. Empty turns tracing off.
  endpoint: ""
  # The share of new traces to keep.
  percent: 100

# For every pod. Where the platform assigns user ids, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

proxy:
  # Deployment or DaemonSet.
  kind: Deployment
  replicas: 2
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    # Per cent of the CPU request.
    targetCPUUtilization: 80
  # By default, one for each CPU of the limit or, without a limit, of the request.
  workers: null
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {cpu: 2, memory: 1Gi}
  service:
    type: LoadBalancer
    # Local keeps the client's address; Cluster replaces it with a node's.
    externalTrafficPolicy: Local
    ports: {http: 80, https: 443}
    nodePorts: {}
    annotations: {}
    externalIPs: []
    loadBalancerClass: ""
    loadBalancerSourceRanges: []
    ipFamilyPolicy: PreferDualStack
  # Ports on each proxy's node, such as {http: 80, https: 443}.
  hostPorts: {}
  # Load balancers whose forwarded headers are believed.
  trustedProxies: []
  # The trusted proxies start each connection with a PROXY protocol header.
  proxyProtocol: false
  accessLog: true
  # json, nginx, or a line with nginx's $variables. By default json, or nginx with nginxCompat.
  accessLogFormat: ""
  # A stopping proxy keeps accepting for the delay, so that load balancers can take it out of
  # rotation. Requests in flight then have the timeout to finish.
  drainDelaySeconds: 15
  drainTimeoutSeconds: 60
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Replaces the default, which prefers different nodes and zones.
  topologySpreadConstraints: []

operator:
  replicas: 2
  # Written into Ingress status in place of the proxy Service's addresses.
  publishAddresses: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 1Gi}
  extraArgs: []
  extraEnv: []
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

redis:
  external:
    # redis:// or rediss://, a single server or any node of a cluster. Replaces the bundled one.
    url: ""
    passwordSecret: {name: "", key: password}
  image:
    repository: docker.io/library/redis
    tag: "8.8.0"
    digest: ""
    pullPolicy: IfNotPresent
  # Changing either number replaces the cluster, and counters start again.
  shards: 3
  # With none, a shard's counters start again when its pod does.
  replicasPerShard: 0
  # How long a proxy waits for an answer before it treats the shard as failed. An external
  # Redis takes `?timeout=` in its URL.
  timeout: 70ms
  # Counters may fill 60% of the memory limit.
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

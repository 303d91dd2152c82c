# The chart replaces RELEASE with the labels that select this release's targets.
groups:
  - name: phasegate
    rules:
      - alert: PhasegateNotServing
        expr: absent(phasegate_workers{RELEASE} > 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Phasegate proxy has a configuration, or none can be scraped.
          description: Look at the proxy pods, and at their logs for why the operator is out of reach.
      - alert: PhasegateLocationsClosed
        expr: max by (namespace, job) (phasegate_closed_locations{RELEASE}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} locations answer 503, because a guard of theirs cannot be applied."
          description: "`kubectl phasegate status` names the objects and fields."
      - alert: PhasegateServerErrors
        expr: |
          sum by (namespace, job, ingress) (rate(phasegate_requests_total{RELEASE, status=~"5.."}[5m])) > 0.1
          and
          sum by (namespace, job, ingress) (rate(phasegate_requests_total{RELEASE, status=~"5.."}[5m]))
            / sum by (namespace, job, ingress) (rate(phasegate_requests_total{RELEASE}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests to Ingress {{ $labels.ingress }} get a 5xx.
          description: The access log's `error` says why. With only an `upstream`, it is the backend's own answer.
      - alert: PhasegateNoLeader
        expr: absent(phasegate_operator_leader{RELEASE} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Phasegate operator leads.
          description: Proxies go on serving, but learn of no new endpoints, and new ones cannot start.
      - alert: PhasegateProxyCutOff
        expr: |
          count by (namespace, job) (phasegate_workers{RELEASE})
            > sum by (namespace, job) (phasegate_operator_proxies{RELEASE})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A proxy is not connected to the operator, so its configuration is going stale.
          description: It is the one that `kubectl phasegate status` leaves out. Its log says why.
      - alert: PhasegateConfigurationStuck
        expr: |
          phasegate_operator_acknowledged_version{RELEASE} < phasegate_operator_published_version{RELEASE}
          and changes(phasegate_operator_acknowledged_version{RELEASE}[3m]) == 0
          and phasegate_operator_proxies{RELEASE} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A proxy does not take up new configuration.
          description: "`kubectl phasegate status` shows which one is behind."
      - alert: PhasegateEditNotApplied
        expr: |
          max by (namespace, job) (phasegate_operator_last_good_revisions{RELEASE}) > 0
          or max by (namespace, job) (phasegate_script_load_failed{RELEASE}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A platform policy or script is broken. Its last good revision runs, if it has one.
          description: See `kubectl phasegate status` and, for a script that fails to load, the proxies' logs.
      - alert: PhasegateRedisDown
        expr: min by (namespace, job, node) (phasegate_limiter_store_up{RELEASE}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Redis at {{ $labels.node }} does not answer.
          description: Limits on its keys follow `onStoreFailure`, by default a share for each proxy.
      - alert: PhasegateOverloaded
        expr: histogram_quantile(0.99, rate(phasegate_event_loop_lag_seconds_bucket{RELEASE}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests wait over 100 ms for a worker of {{ $labels.pod }}.
          description: Add proxies or CPU. If CPU is low, look for throttling or a script that blocks.
      - alert: PhasegateTurningClientsAway
        expr: |
          increase(phasegate_shed_requests_total{RELEASE}[5m]) > 0
          or increase(phasegate_refused_connections_total{RELEASE}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} sheds requests, or has reached its limit of connections."
          description: Add proxies. For connections alone, raise --max-connections and the memory limit.
      - alert: PhasegateWorkerRestarted
        expr: increase(phasegate_worker_restarts_total{RELEASE}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker of {{ $labels.pod }} ended, and its connections with it.
          description: The pod's log has the exit code. -9 is a lack of memory, or a worker that was stuck.
      - alert: PhasegateLogLinesDropped
        expr: increase(phasegate_access_log_dropped_lines_total{RELEASE}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} drops lines of its access log."
          description: The node reads the log too slowly. A `sample` step makes it shorter.
      - alert: PhasegateCertificateExpiring
        expr: |
          min by (namespace, job, secret) (phasegate_certificate_expiry_timestamp_seconds{RELEASE})
            - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate in Secret {{ $labels.secret }} ends within a week, or has ended.
          description: Proxies use a renewed Secret at once, so look at whatever should renew it.

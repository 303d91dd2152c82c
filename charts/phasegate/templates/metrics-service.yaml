# For scrapers: every proxy and operator, ready or not.
apiVersion: v1
kind: Service
metadata: {{- include "phasegate.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- omit (include "phasegate.selector" (list . "metrics") | fromYaml) "app.kubernetes.io/component" | toYaml | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}

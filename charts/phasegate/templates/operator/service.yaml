apiVersion: v1
kind: Service
metadata: {{- include "phasegate.metadata" (list . "operator") | nindent 2 }}
spec:
  selector: {{- include "phasegate.selector" (list . "operator") | nindent 4 }}
  ports:
    - {name: feed, port: 9443, targetPort: feed}
    - {name: webhook, port: 443, targetPort: webhook}

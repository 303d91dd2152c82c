apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: accounts
  annotations: {phasegate.dev/require-policy: members}
spec:
  ingressClassName: phasegate
  rules:
    - host: accounts.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: accounts, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: accounts}
spec:
  selector: {app: accounts}
  ports: [{name: http, port: 80}]

apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: partners
  annotations: {phasegate.dev/require-policy: signed}
spec:
  ingressClassName: phasegate
  rules:
    - host: partners.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: partners, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: partners}
spec:
  selector: {app: partners}
  ports: [{name: http, port: 80}]

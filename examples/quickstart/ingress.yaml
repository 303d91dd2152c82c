# An ordinary Ingress. Its rule names no host, so it answers for any.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  # Closed, rather than open, whenever this policy is missing.
  annotations: {phasegate.dev/require-policy: api}
spec:
  ingressClassName: phasegate
  rules:
    - http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /v1, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /v2, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /admin, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports: [{name: http, port: 80}]

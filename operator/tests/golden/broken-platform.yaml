# With no good revision to fall back on, a platform guard closes what it covers.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: guard, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass, name: internal}]
  access: [{requires: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: public, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: internal, namespace: demo}
spec:
  ingressClassName: internal
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

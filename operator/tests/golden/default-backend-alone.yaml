# With no rules it claims all other hosts, ahead of one that has rules.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: ruled, namespace: other, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  defaultBackend: {service: {name: api, port: {number: 80}}}
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /app, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: catch-all, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  defaultBackend: {service: {name: web, port: {number: 80}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: late, namespace: demo, creationTimestamp: 2026-01-03T00:00:00Z}
spec:
  defaultBackend: {service: {name: api, port: {number: 80}}}

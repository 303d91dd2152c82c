# A default backend serves its own hosts, and hosts that nobody serves.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  defaultBackend: {service: {name: api, port: {number: 80}}}
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /app, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: bare.example.com
---
# Older, but another Host header must not get round its host's guard.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: guarded, namespace: demo, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  defaultBackend: {service: {name: api, port: {number: 80}}}
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /app, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: guard, namespace: demo}
spec:
  targetRefs: [{name: guarded, host: b.example.com}]
  access: [{require: "true"}]

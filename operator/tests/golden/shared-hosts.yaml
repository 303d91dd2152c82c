# The platform gives a host to one namespace, and a path of it to another.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: sharing, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass}]
  sharedHosts: [{host: a.example.com, owner: demo, paths: {/billing: team-b}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /billing/old, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: billing, namespace: team-b, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  defaultBackend: {service: {name: api, port: {number: 80}}}
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /billing, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
      - {path: /billing-x, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: stranger, namespace: other, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /billing/x, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
# A tenant cannot share a host with itself.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: grab, namespace: other}
spec:
  targetRefs: [{name: stranger}]
  sharedHosts: [{host: a.example.com, owner: other}]

# The oldest wins a path, and its namespace holds the host.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: z-oldest, namespace: demo, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /twice, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /twice/, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: newer, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
      - {path: /api, pathType: Prefix, backend: {service: {name: api, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: intruder, namespace: other, creationTimestamp: 2026-01-03T00:00:00Z}
spec:
  tls: [{hosts: [a.example.com]}]
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /login, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: own.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

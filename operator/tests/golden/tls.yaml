# Which certificate a host gets.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: wild, namespace: demo, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  tls: [{hosts: ['*.example.com'], secretName: wild-tls}]
  rules:
  - host: '*.example.com'
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: a.example.com
    http:
      paths:
      - {path: /wild, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: exact, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  tls: [{hosts: [a.example.com], secretName: app-tls}]
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /plain, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: plain, namespace: demo}
spec:
  targetRefs: [{name: exact, path: /plain}]
  tls: {redirect: false}
---
# A wildcard certificate claims only the hosts that have rules.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: neighbour, namespace: other}
spec:
  tls: [{hosts: ['*.example.com'], secretName: wild-tls}]
  rules:
  - host: n.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: no-hosts, namespace: demo}
spec:
  tls: [{secretName: app-tls}]
  rules:
  - host: c.example.org
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: no-secret, namespace: demo}
spec:
  tls: [{hosts: [d.example.org]}]
  rules:
  - host: d.example.org
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: unusable, namespace: demo}
spec:
  tls: [{hosts: [e.example.org], secretName: ca}]
  rules:
  - host: e.example.org
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

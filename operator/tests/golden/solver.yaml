# An HTTP-01 solver is open on a protected host. Nothing else is.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: platform, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass}]
  access: [{require: "true"}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: all, namespace: demo}
spec:
  targetRefs: [{selector: {}}]
  access: [{require: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo}
spec:
  tls: [{hosts: [a.example.com], secretName: not-yet-issued}]
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /.well-known/acme-challenge/in-place, pathType: ImplementationSpecific, backend: {service: {name: solver, port: {number: 80}}}}
      - {path: /.well-known/acme-challenge/to-the-app, pathType: Exact, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /.well-known/acme-challenge/, pathType: Prefix, backend: {service: {name: solver-2, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: cm-acme-http-solver-x, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /.well-known/acme-challenge/t_1-A, pathType: Exact, backend: {service: {name: solver, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: sly, namespace: demo}
spec:
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /.well-known/acme-challenge/token, pathType: Exact, backend: {service: {name: web, port: {number: 80}}}}

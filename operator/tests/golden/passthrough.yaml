# Passthrough needs the platform's consent, and never gets round a tenant's guard.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: consent, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass, name: phasegate}]
  tls: {allowPassthrough: true}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: passed, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: guarded, namespace: demo}
spec:
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: admin, namespace: demo}
spec:
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: other-class, namespace: demo}
spec:
  ingressClassName: internal
  rules:
  - host: c.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: pass, namespace: demo}
spec:
  targetRefs: [{name: passed}, {name: guarded}, {name: other-class}]
  tls: {passthrough: true}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: admin, namespace: demo}
spec:
  targetRefs: [{name: admin}]
  access: [{require: "true"}]

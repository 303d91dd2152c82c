# A host has one client authority. What asks for another is closed.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: first, namespace: demo, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: first, namespace: demo}
spec:
  targetRefs: [{name: first}]
  tls: {clientCertificate: {caSecretRef: {name: ca, key: ca.crt}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: second, namespace: demo, creationTimestamp: 2026-01-02T00:00:00Z}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /second, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: second, namespace: demo}
spec:
  targetRefs: [{name: second}]
  tls: {clientCertificate: {caSecretRef: {name: other-ca, key: ca.crt}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: both, namespace: demo}
spec:
  rules:
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: both-1, namespace: demo}
spec:
  targetRefs: [{name: both}]
  tls: {clientCertificate: {caSecretRef: {name: ca, key: ca.crt}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: both-2, namespace: demo}
spec:
  targetRefs: [{name: both}]
  tls: {clientCertificate: {caSecretRef: {name: other-ca, key: ca.crt}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: by-path, namespace: demo}
spec:
  rules:
  - host: c.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: by-path, namespace: demo}
spec:
  targetRefs: [{name: by-path, path: /admin}]
  tls: {clientCertificate: {caSecretRef: {name: ca, key: ca.crt}}}

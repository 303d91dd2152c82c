# A faulty Ingress is closed, so that its requests reach no other route.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: fine, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: path-type, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /admin, pathType: prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: port, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /port, pathType: Prefix, backend: {service: {name: web, port: {number: '80'}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: host, namespace: demo}
spec:
  rules:
  - host: a.example.com:8080
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: field, namespace: demo}
spec:
  tsl: []
  rules:
  - host: c.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: metadata, namespace: demo, anotations: {phasegate.dev/require-policy: api}}
spec:
  rules:
  - host: d.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: annotation, namespace: demo, annotations: {phasegate.dev/required-policy: api}}
spec:
  rules:
  - host: e.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: nginx-guard, namespace: demo, annotations: {nginx.ingress.kubernetes.io/auth-url: 'http://auth.example.com'}}
spec:
  rules:
  - host: f.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: nginx-other, namespace: demo, annotations: {nginx.ingress.kubernetes.io/proxy-buffering: 'on', nginx.ingress.kubernetes.io/ssl-passthrough: 'false'}}
spec:
  rules:
  - host: g.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

# A guard that cannot be applied closes its own locations, and no others.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: fine, namespace: demo}
spec:
  rules:
  - host: fine.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: misspelt, namespace: demo}
spec:
  rules:
  - host: misspelt.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: misspelt, namespace: demo}
spec:
  targetRefs: [{name: misspelt, path: /admin}]
  acess: [{require: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: secret, namespace: demo}
spec:
  rules:
  - host: secret.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: secret, namespace: demo}
spec:
  targetRefs: [{name: secret}]
  tls: {clientCertificate: {caSecretRef: {name: absent, key: ca.crt}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: key, namespace: demo}
spec:
  rules:
  - host: key.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: key, namespace: demo}
spec:
  targetRefs: [{name: key}]
  tls: {clientCertificate: {caSecretRef: {name: app-tls, key: ca.crt}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: astray, namespace: demo}
spec:
  rules:
  - host: astray.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: astray, namespace: demo}
spec:
  targetRefs: [{name: astray, path: /admn}]
  access: [{require: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: target, namespace: demo}
spec:
  rules:
  - host: target.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: target, namespace: demo}
spec:
  targetRefs: [{nmae: target, path: /admin}]
  access: [{require: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: required, namespace: demo, annotations: {phasegate.dev/require-policy: absent}}
spec:
  rules:
  - host: required.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: elsewhere, namespace: demo, annotations: {phasegate.dev/require-policy: secret}}
spec:
  rules:
  - host: elsewhere.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: cosmetic, namespace: demo}
spec:
  rules:
  - host: cosmetic.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: cosmetic, namespace: demo}
spec:
  targetRefs: [{name: cosmetic}]
  response: [{headers: {set: {X-A: '{{ x'}}}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: cosmetic-astray, namespace: demo}
spec:
  targetRefs: [{name: cosmetic, host: x.example.com}]
  response: [{headers: {remove: [X-A]}}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: phase, namespace: demo}
spec:
  rules:
  - host: phase.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: phase, namespace: demo}
spec:
  targetRefs: [{name: phase}]
  response: [{require: "true"}]
---
# Nothing says what this one guards, so its whole namespace closes.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: aimless, namespace: other}
spec:
  access: [{require: "true"}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: neighbour, namespace: other}
spec:
  rules:
  - host: neighbour.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

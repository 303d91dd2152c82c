# Steps add up, the platform's first. Content settings go from wide to narrow.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo, labels: {tier: web}}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /admin/, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - host: b.example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: z-platform, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass}]
  priority: 9
  rewrite: [{headers: {remove: [X-Platform]}}]
  access: [{require: "vars.platform == 1"}]
  content: {proxy: {timeouts: {read: 1s}}}
  response: [{headers: {remove: [Server]}}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: other-class, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass, name: internal}]
  access: [{require: "vars.never == 1"}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: a-by-path, namespace: demo}
spec:
  targetRefs: [{name: app, host: a.example.com, path: /admin/}]
  priority: -1
  access: [{require: "vars.path == 1"}]
  content: {proxy: {timeouts: {read: 4s}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: b-by-name, namespace: demo}
spec:
  targetRefs: [{name: app}, {name: app, host: b.example.com}]
  rewrite: [{headers: {remove: [X-Tenant]}}]
  access: [{require: "vars.name == 1"}]
  content: {proxy: {timeouts: {read: 3s}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: c-by-label, namespace: demo}
spec:
  targetRefs: [{selector: {matchLabels: {tier: web}, matchExpressions: [{key: env, operator: NotIn, values: [test]}]}}]
  access: [{require: "vars.label == 1"}]
  content: {proxy: {timeouts: {read: 2s}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: d-no-match, namespace: demo}
spec:
  targetRefs: [{selector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}}]
  access: [{require: "vars.never == 1"}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: elsewhere, namespace: other}
spec:
  targetRefs: [{name: app}]
  access: [{require: "vars.never == 1"}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: not-platform, namespace: other}
spec:
  targetRefs: [{kind: IngressClass}]
  access: [{require: "vars.never == 1"}]

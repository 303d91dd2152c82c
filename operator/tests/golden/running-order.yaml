# The platform's response steps come last, and a conditional answer leaves the backend in use.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo}
spec:
  rules:
    - host: a.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: platform, namespace: phasegate}
spec:
  targetRefs: [{kind: IngressClass}]
  access: [{rateLimit: {requests: 10, per: 1s, key: claims.sub}}]
  response: [{headers: {set: {X-By: platform}}}]
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: app, namespace: demo}
spec:
  targetRefs: [{name: app}]
  when: request.method == 'HEAD'
  content: {respond: {status: 204}}
  response: [{headers: {set: {X-By: tenant}}}]

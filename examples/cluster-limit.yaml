# Ten requests an hour for each client, whichever proxy pod it reaches. Needs no backend.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: hello
  annotations: {phasegate.dev/require-policy: hello}
spec:
  ingressClassName: phasegate
  rules:
    - host: hello.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: hello, port: {number: 80}}}}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: hello}
spec:
  targetRefs:
    - {kind: Ingress, name: hello}
  access:
    - rateLimit: {requests: 10, per: 1h}
  content:
    respond: {status: 200, body: "hello\n"}

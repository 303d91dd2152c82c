# The UI over HTTPS to the pod, and the CLI's gRPC on a second host.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: ui
  namespace: argo
  annotations:
    nginx.ingress.kubernetes.io/force-ssl-redirect: "true"
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [argo.example.com], secretName: ui-tls}
  rules:
    - host: argo.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: argo-ui, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: cli
  namespace: argo
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: GRPC
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [grpc.argo.example.com], secretName: cli-tls}
  rules:
    - host: grpc.argo.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: argo-grpc, port: {name: http}}}

# Signed object requests, which must arrive unchanged, and a console with WebSockets.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: objects
  namespace: minio
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/ssl-redirect: "false"
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [s3.example.com], secretName: objects-tls}
  rules:
    - host: s3.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: minio, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: console
  namespace: minio
  annotations:
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [console.example.com], secretName: console-tls}
  rules:
    - host: console.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: minio-console, port: {name: http}}}

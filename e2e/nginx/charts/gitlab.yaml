# Long pushes through the Service's own address, and an agent server on a sub-path.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  namespace: gitlab
  annotations:
    kubernetes.io/ingress.class: nginx
    nginx.ingress.kubernetes.io/proxy-body-size: 512m
    nginx.ingress.kubernetes.io/proxy-read-timeout: "600"
    nginx.ingress.kubernetes.io/proxy-connect-timeout: "15"
    nginx.ingress.kubernetes.io/service-upstream: "true"
spec:
  tls:
    - {hosts: [git.example.com], secretName: web-tls}
  rules:
    - host: git.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: gitlab-web, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: agent
  namespace: gitlab
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/custom-http-errors: ""
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [git.example.com], secretName: agent-tls}
  rules:
    - host: git.example.com
      http:
        paths:
          - path: /-/kubernetes-agent/
            pathType: Prefix
            backend: {service: {name: gitlab-agent, port: {name: http}}}

# Grafana under /grafana, behind oauth2-proxy on the same host.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: grafana
  namespace: watch
  annotations:
    nginx.ingress.kubernetes.io/use-regex: "true"
    nginx.ingress.kubernetes.io/rewrite-target: /$2
    nginx.ingress.kubernetes.io/auth-url: http://127.0.0.1:4180/oauth2/auth
    nginx.ingress.kubernetes.io/auth-signin: https://$host/oauth2/start?rd=$escaped_request_uri
    nginx.ingress.kubernetes.io/auth-response-headers: X-Auth-Request-User,X-Auth-Request-Email
    nginx.ingress.kubernetes.io/proxy-buffer-size: 16k
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [watch.example.com], secretName: grafana-tls}
  rules:
    - host: watch.example.com
      http:
        paths:
          - path: /grafana(/|$)(.*)
            pathType: ImplementationSpecific
            backend: {service: {name: grafana, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: oauth2-proxy
  namespace: watch
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [watch.example.com], secretName: oauth2-proxy-tls}
  rules:
    - host: watch.example.com
      http:
        paths:
          - path: /oauth2
            pathType: Prefix
            backend: {service: {name: oauth2-proxy, port: {name: http}}}

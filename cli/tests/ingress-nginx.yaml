# A small estate, with one of each thing that `phasegate migrate` must tell apart.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
  namespace: web
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 8m
    nginx.ingress.kubernetes.io/proxy-buffer-size: 16k
    nginx.ingress.kubernetes.io/configuration-snippet: |
      more_set_headers "X-Frame-Options: DENY";
spec:
  ingressClassName: nginx
  tls: [{hosts: [example.com], secretName: example-tls}]
  rules:
    - host: example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: &web {service: {name: web, port: {number: 80}}}}
          - {path: /billing/help, pathType: Prefix, backend: *web}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: billing
  namespace: finance
  creationTimestamp: "2020-01-01T00:00:00Z"
spec:
  ingressClassName: nginx
  rules:
    - host: example.com
      http:
        paths:
          - {path: /billing, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: api
  namespace: web
  annotations:
    kubernetes.io/ingress.class: nginx
    nginx.ingress.kubernetes.io/rewrite-target: /$2
    nginx.ingress.kubernetes.io/auth-type: basic
    nginx.ingress.kubernetes.io/auth-secret: users
spec:
  rules:
    - host: api.example.com
      http:
        paths:
          - path: /v1(/|$)(.*)
            pathType: ImplementationSpecific
            backend: {service: {name: web, port: {number: 80}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: lua
  namespace: web
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 8m
    nginx.ingress.kubernetes.io/configuration-snippet: |
      access_by_lua_block {
        if not ngx.var.http_x_key then return ngx.exit(401) end
      }
      header_filter_by_lua_block { ngx.header["X-Seen"] = "1" }
spec:
  ingressClassName: nginx
  rules:
    - host: lua.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: other, namespace: web}
spec:
  ingressClassName: alb
  defaultBackend: {service: {name: web, port: {number: 80}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
data: {hsts-max-age: "60"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: ingress-nginx-tcp, namespace: ingress-nginx}
data: {"5432": "data/postgres:5432"}

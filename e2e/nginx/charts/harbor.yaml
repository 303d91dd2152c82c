# A registry: layers of any size, and paths that end in a slash.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: harbor
  namespace: harbor
  annotations:
    ingress.kubernetes.io/proxy-body-size: "0"
    ingress.kubernetes.io/ssl-redirect: "true"
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/ssl-redirect: "true"
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [registry.example.com], secretName: harbor-tls}
  rules:
    - host: registry.example.com
      http:
        paths:
          - path: /api/
            pathType: Prefix
            backend: {service: {name: harbor-core, port: {name: http}}}
          - path: /service/
            pathType: Prefix
            backend: {service: {name: harbor-core, port: {name: http}}}
          - path: /v2/
            pathType: Prefix
            backend: {service: {name: harbor-core, port: {name: http}}}
          - path: /c/
            pathType: Prefix
            backend: {service: {name: harbor-core, port: {name: http}}}
          - path: /
            pathType: Prefix
            backend: {service: {name: harbor-portal, port: {name: http}}}

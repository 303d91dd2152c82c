# Sticky logins with large headers, and an admin console for the office only.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: login
  namespace: keycloak
  annotations:
    nginx.ingress.kubernetes.io/affinity: cookie
    nginx.ingress.kubernetes.io/session-cookie-name: KC_ROUTE
    nginx.ingress.kubernetes.io/session-cookie-expires: "172800"
    nginx.ingress.kubernetes.io/session-cookie-max-age: "172800"
    nginx.ingress.kubernetes.io/proxy-buffer-size: 128k
    nginx.ingress.kubernetes.io/proxy-buffers-number: "4"
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [id.example.com], secretName: login-tls}
  rules:
    - host: id.example.com
      http:
        paths:
          - path: /
            pathType: ImplementationSpecific
            backend: {service: {name: keycloak, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: admin
  namespace: keycloak
  annotations:
    nginx.ingress.kubernetes.io/whitelist-source-range: 10.20.0.0/16
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [id.example.com], secretName: admin-tls}
  rules:
    - host: id.example.com
      http:
        paths:
          - path: /admin
            pathType: ImplementationSpecific
            backend: {service: {name: keycloak, port: {name: http}}}

# A protected site whose certificate is not issued yet, and the solver for its challenge.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: wiki
  namespace: wiki
  annotations:
    cert-manager.io/cluster-issuer: public
    nginx.ingress.kubernetes.io/force-ssl-redirect: "true"
    nginx.ingress.kubernetes.io/whitelist-source-range: 10.20.0.0/16
spec:
  ingressClassName: nginx
  tls:
    - {hosts: [wiki.example.com], secretName: wiki-tls}
  rules:
    - host: wiki.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: wiki, port: {name: http}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: cm-acme-http-solver-x7k2p
  namespace: wiki
  annotations:
    nginx.ingress.kubernetes.io/whitelist-source-range: 0.0.0.0/0,::/0
spec:
  ingressClassName: nginx
  rules:
    - host: wiki.example.com
      http:
        paths:
          - path: /.well-known/acme-challenge/Zm9v_b-4r
            pathType: ImplementationSpecific
            backend: {service: {name: solver, port: {name: http}}}

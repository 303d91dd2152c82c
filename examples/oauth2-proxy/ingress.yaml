apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: wiki
  annotations: {phasegate.dev/require-policy: sign-in}
spec:
  ingressClassName: phasegate
  rules:
    - host: wiki.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: wiki, port: {number: 80}}}}
          - path: /oauth2
            pathType: Prefix
            backend: {service: {name: oauth2-proxy, port: {number: 4180}}}
---
apiVersion: v1
kind: Service
metadata: {name: wiki}
spec:
  selector: {app: wiki}
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: oauth2-proxy}
spec:
  selector: {app: oauth2-proxy}
  ports: [{name: http, port: 4180}]

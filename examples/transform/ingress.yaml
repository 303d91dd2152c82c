apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: catalog}
spec:
  ingressClassName: phasegate
  rules:
    - host: catalog.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: catalog, port: {number: 80}}}}
          - {path: /products, pathType: Prefix, backend: {service: {name: catalog, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: catalog}
spec:
  selector: {app: catalog}
  ports: [{name: http, port: 80}]

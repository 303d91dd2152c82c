apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: store}
spec:
  ingressClassName: phasegate
  rules:
    - host: store.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: store, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  selector: {app: store}
  ports: [{name: http, port: 80}]

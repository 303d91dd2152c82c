apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: mobile
spec:
  ingressClassName: phasegate
  rules:
    - host: mobile.example.com
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: mobile, port: {number: 80}}}}
---
apiVersion: v1
kind: Service
metadata: {name: mobile}
spec:
  selector: {app: mobile}
  ports: [{name: http, port: 80}]

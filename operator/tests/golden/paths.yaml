# Path types and host forms.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo}
spec:
  rules:
  - host: App.Example.com
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /foo, pathType: Exact, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /foo/, pathType: Exact, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /foo/, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /a%20b//c, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
      - {path: /open, pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}
      - {path: '/api(/|$)(.*)', pathType: ImplementationSpecific, backend: {service: {name: web, port: {number: 80}}}}
  - host: '*.example.com'
    http:
      paths:
      - {path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}
  - http:
      paths:
      - {path: /anywhere, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}

# How Service ports find their endpoints.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: app, namespace: demo}
spec:
  rules:
  - host: a.example.com
    http:
      paths:
      - {path: /named, pathType: Prefix, backend: {service: {name: named, port: {number: 80}}}}
      - {path: /by-name, pathType: Prefix, backend: {service: {name: named, port: {name: metrics}}}}
      - {path: /no-port, pathType: Prefix, backend: {service: {name: named, port: {number: 53}}}}
      - {path: /rolling, pathType: Prefix, backend: {service: {name: rolling, port: {number: 80}}}}
      - {path: /draining, pathType: Prefix, backend: {service: {name: draining, port: {number: 80}}}}
      - {path: /v6, pathType: Prefix, backend: {service: {name: v6, port: {number: 80}}}}
      - {path: /dual, pathType: Prefix, backend: {service: {name: dual, port: {number: 80}}}}
      - {path: /ext, pathType: Prefix, backend: {service: {name: ext, port: {number: 80}}}}
      - {path: /grpc, pathType: Prefix, backend: {service: {name: grpc, port: {number: 80}}}}
      - {path: /secure, pathType: Prefix, backend: {service: {name: secure, port: {number: 80}}}}
      - {path: /absent, pathType: Prefix, backend: {service: {name: absent, port: {number: 80}}}}
      - {path: /bucket, pathType: Prefix, backend: {resource: {apiGroup: example.com, kind: Bucket, name: b}}}
---
apiVersion: v1
kind: Service
metadata: {name: named, namespace: demo}
spec: {ports: [{name: http, port: 80, targetPort: ui}, {name: metrics, port: 9090}, {name: dns, port: 53, protocol: UDP}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: imported-x7, namespace: demo, labels: {kubernetes.io/service-name: named}}
addressType: IPv4
ports: [{name: metrics, port: 9090}, {name: http, port: 3000}]
endpoints:
- addresses: [192.0.2.1]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: named-admin-1, namespace: demo, labels: {kubernetes.io/service-name: named-admin}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- addresses: [192.0.2.99]
---
apiVersion: v1
kind: Service
metadata: {name: rolling, namespace: demo}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: rolling-a, namespace: demo, labels: {kubernetes.io/service-name: rolling}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [192.0.2.1], conditions: {ready: false, serving: true, terminating: true}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: rolling-b, namespace: demo, labels: {kubernetes.io/service-name: rolling}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [192.0.2.2], conditions: {ready: true}}
- {addresses: [192.0.2.3], conditions: {ready: false}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: rolling-c, namespace: demo, labels: {kubernetes.io/service-name: rolling}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- addresses: [192.0.2.2]
---
apiVersion: v1
kind: Service
metadata: {name: draining, namespace: demo}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: draining-a, namespace: demo, labels: {kubernetes.io/service-name: draining}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- {addresses: [192.0.2.1], conditions: {ready: false, serving: true, terminating: true}}
- {addresses: [192.0.2.2], conditions: {ready: false, serving: false, terminating: true}}
---
apiVersion: v1
kind: Service
metadata: {name: v6, namespace: demo}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: v6-a, namespace: demo, labels: {kubernetes.io/service-name: v6}}
addressType: IPv6
ports: [{port: 8080}]
endpoints:
- addresses: ['2001:db8::6']
---
apiVersion: v1
kind: Service
metadata: {name: dual, namespace: demo}
spec: {ipFamilies: [IPv4, IPv6], ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dual-4, namespace: demo, labels: {kubernetes.io/service-name: dual}}
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
- addresses: [192.0.2.4]
- addresses: [localhost]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: dual-6, namespace: demo, labels: {kubernetes.io/service-name: dual}}
addressType: IPv6
ports: [{name: http, port: 8080}]
endpoints:
- addresses: ['2001:db8::4']
---
apiVersion: v1
kind: Service
metadata: {name: ext, namespace: demo}
spec: {type: ExternalName, externalName: ext.example.com}
---
apiVersion: v1
kind: Service
metadata: {name: grpc, namespace: demo}
spec: {ports: [{port: 80, appProtocol: kubernetes.io/h2c}]}
---
apiVersion: v1
kind: Service
metadata: {name: secure, namespace: demo}
spec: {ports: [{port: 80, appProtocol: https}]}

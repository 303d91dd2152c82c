apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: count}
spec:
  targetRefs: [{kind: Ingress, name: blog, path: /}]
  log:
    - script: {name: stats}
---
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: report}
spec:
  targetRefs: [{kind: Ingress, name: blog, path: /stats}]
  access:
    - require: client.inCidr('127.0.0.0/8')
  content:
    script: {name: stats}

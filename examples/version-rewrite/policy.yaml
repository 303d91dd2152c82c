apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: old-apps}
spec:
  targetRefs: [{kind: Ingress, name: mobile}]
  rewrite:
    - when: request.under('/v1')
      query: {alias: {platform: client}, remove: [platform]}
    - path: {prefix: /v1/, to: /v2/}

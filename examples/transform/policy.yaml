apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: prices}
spec:
  targetRefs: [{kind: Ingress, name: catalog, path: /products}]
  content:
    script: {name: prices, params: {currency: EUR}}

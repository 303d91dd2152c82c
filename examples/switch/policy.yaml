apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: checkout}
spec:
  targetRefs: [{kind: Ingress, name: store}]
  rewrite:
    - script: {name: checkout}
  response:
    - when: switch('features', 'new-checkout')
      headers: {set: {X-Checkout: new}}

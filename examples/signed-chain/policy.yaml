# The location stays closed until its key exists:
#   kubectl create secret generic signing --from-literal=partners="$(openssl rand -hex 32)"
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: signed}
spec:
  targetRefs: [{kind: Ingress, name: partners}]
  access:
    - set: {internal: "client.inCidr('10.0.0.0/8')"}
    - throttle: {rate: 60, per: 1m, burst: 4, delay: false}
    - when: "!vars.internal"
      signature: {secretRef: {name: signing, key: partners}}

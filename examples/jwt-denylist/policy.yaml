apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: members}
spec:
  targetRefs: [{kind: Ingress, name: accounts}]
  access:
    - jwt: {issuer: "https://login.example.com", audiences: [accounts]}
    - denylist: {key: claims.sub, configMapRef: {name: banned, key: users}}
    - name: admins-only
      when: request.under('/admin')
      require: claims.role == 'admin'
    - headers: {set: {X-User: "{{ claims.sub }}"}}

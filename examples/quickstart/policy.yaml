# Steps run in the order written, and the first refusal ends the request. The path / stays public.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: api}
spec:
  targetRefs:
    - {kind: Ingress, name: shop, path: /v1}
    - {kind: Ingress, name: shop, path: /v2}
    - {kind: Ingress, name: shop, path: /admin}
  rewrite:
    - path: {prefix: /v1/, to: /v2/}
    - query: {alias: {platform: client}}
  access:
    - jwt:
        secretRef: {name: jwt-keys, key: public.pem}
    - name: admins-only
      when: "request.under('/admin')"
      require: "claims.role == 'admin'"
    - name: per-user
      rateLimit: {requests: 10, per: 1m, key: claims.sub}
    - headers:
        set: {X-User: "{{ claims.sub }}"}

# For an oauth2-proxy that runs with --reverse-proxy and --set-xauthrequest.
apiVersion: phasegate.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: sign-in}
spec:
  targetRefs: [{kind: Ingress, name: wiki, path: /}]
  access:
    - externalAuth:
        url: http://oauth2-proxy.default.svc:4180/oauth2/auth
        signIn: {url: "/oauth2/start?rd={{ request.target }}"}
        copyHeaders: [X-Auth-Request-User, X-Auth-Request-Email]
    - when: request.under('/settings')
      require: "'editors' in claims.groups"

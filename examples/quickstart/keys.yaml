# Put your token issuer's public key here. Nobody holds the private half of this one, so it
# admits no token. `phasegate demo` makes a new pair each time it starts.
apiVersion: v1
kind: Secret
metadata: {name: jwt-keys}
stringData:
  public.pem: |
    -----BEGIN PUBLIC KEY-----
    MCowBQYDK2VwAyEAhCnvWSlRWF57QrhSJzGXngns0wODeSFPblkdOzd3P58=
    -----END PUBLIC KEY-----

apiVersion: v1
kind: ConfigMap
metadata: {name: banned}
data:
  users: |
    # One subject to a line. An edit takes effect at once.
    mallory

# What `kubectl phasegate explain`, `status` and `top` need. The chart binds nobody to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "phasegate.metadata" (list . "inspector") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "phasegate.name" . }}-admin]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]

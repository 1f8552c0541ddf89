# The verbs that goldgate's admission policy asks of Argo CD for the actions in actions.yaml.
#
#   kubectl -n support apply -f examples/argocd/actions-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: goldgate-argocd-actions
rules:
  - apiGroups: [goldgate.dev]
    resources: [adapterrollouts]
    verbs: [get, patch, abort, retry]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: goldgate-argocd-actions
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: goldgate-argocd-actions
subjects:
  - kind: ServiceAccount
    name: argocd-server
    namespace: argocd

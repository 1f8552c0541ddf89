# Syncs examples/vllm from your own repository. Apply health.yaml first.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: support
  namespace: argocd
  annotations:
    # Or ServerSideApply takes the defaults in a suite's lists for a difference that never goes.
    argocd.argoproj.io/compare-options: ServerSideDiff=true
spec:
  project: default
  source:
    repoURL: https://git.example.com/acme/serving.git
    targetRevision: main
    path: examples/vllm
  destination:
    server: https://kubernetes.default.svc
    namespace: support
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    # Never Replace=true, which removes the env entry that goldgate wrote.
    syncOptions: [CreateNamespace=true, ServerSideApply=true]

# Syncs examples/vllm from your own repository. Apply health.yaml first.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: support
  namespace: argocd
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
    # A suite can still be Degraded for a moment after the commit that mends its cases.
    retry:
      limit: 5
      backoff: {duration: 10s, factor: 2, maxDuration: 3m}

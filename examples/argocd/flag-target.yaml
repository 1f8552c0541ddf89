# Merge this into application.yaml if target.set names a flag. An env target needs none of it.
spec:
  ignoreDifferences:
    - group: apps
      kind: Deployment
      name: support
      jsonPointers: [/spec/template/spec/containers/0/args]
  syncPolicy:
    # Without the last option, the next sync of any change undoes the promotion.
    syncOptions: [CreateNamespace=true, ServerSideApply=true, RespectIgnoreDifferences=true]

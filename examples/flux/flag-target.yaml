# Merge this into the Kustomization if target.set names a flag. An env target needs none of it.
# spec.ignore needs kustomize-controller 1.9 or later.
spec:
  ignore:
    - target: {group: apps, kind: Deployment, name: support}
      paths: [/spec/template/spec/containers/0/args]

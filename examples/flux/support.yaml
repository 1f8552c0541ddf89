# Syncs examples/vllm from your own repository into the namespace support, which must exist.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: serving
  namespace: flux-system
spec:
  url: https://git.example.com/acme/serving.git
  ref: {branch: main}
  interval: 1m
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: support
  namespace: flux-system
spec:
  sourceRef: {kind: GitRepository, name: serving}
  path: ./examples/vllm
  targetNamespace: support
  prune: true
  interval: 10m
  # Ready once the candidate is serving.
  wait: true
  # Short, as the next commit waits for it. A longer evaluation goes on, and is checked again.
  timeout: 5m
  retryInterval: 1m

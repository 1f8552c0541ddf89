apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - suite.yaml
  - policy.yaml
configMapGenerator:
  - name: legal-golden
    files: [cases-en.yaml, cases-ar.yaml]
    options: {disableNameSuffixHash: true}

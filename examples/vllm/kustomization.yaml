apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: support
# For Argo CD, all of these stay in the default wave. The rollout waits for the Deployment, so
# neither may be in an earlier wave than the other.
resources:
  - suite.yaml
  - policy.yaml
  - initial.yaml
  - deployment.yaml
  - service.yaml
  - rollout.yaml
configMapGenerator:
  - name: support-golden
    files: [cases.jsonl]
    # kustomize would not put the hashed name into the EvalSuite. The operator watches for edits.
    options: {disableNameSuffixHash: true}

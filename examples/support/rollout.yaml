apiVersion: goldgate.dev/v1alpha1
kind: AdapterRollout
metadata:
  name: support
spec:
  suiteRef: {name: support}
  policyRef: {name: production}
  # Edit this line for each release. The baseline is what the Deployment serves.
  candidate: {uri: /adapters/v2}
  target:
    deployment: support
    set: [{env: ADAPTER}]
  replay:
    engine: {type: transformers}

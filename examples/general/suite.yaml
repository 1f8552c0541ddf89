apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata:
  name: general
spec:
  cases:
    - uri: cases.csv
  agent:
    sampling: {maxTokens: 256}
  graders:
    - type: exact
      config: {ignoreCase: true}

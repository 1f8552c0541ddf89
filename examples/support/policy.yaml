apiVersion: goldgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: production
spec:
  noise: 0.005
  regression: 0.03
  thresholds:
    - {metric: score, min: 0.8}

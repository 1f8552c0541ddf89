apiVersion: goldgate.dev/v1alpha1
kind: GatePolicy
metadata:
  name: production
spec:
  noise: 0.005
  regression: 0.03
  thresholds:
    - {metric: score, min: 0.8}
    - {metric: toolCalls, capability: refunds, min: 0.9}
  approval: OnInconclusive
  # Whoever edits the rollout can propose a candidate, but cannot bring an easier test.
  restrictions:
    suites: [support]
    engine:
      type: vllm
      args: [--enable-auto-tool-choice, --tool-call-parser=hermes, --max-model-len=8192]
    set: [{env: ADAPTER}]
    verify: {service: support, model: support}
    allowBaseline: false
    allowSystem: false

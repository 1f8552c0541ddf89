apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata:
  name: support
spec:
  cases:
    - configMap: {name: support-golden, key: cases.jsonl}
  agent:
    system: You are a support agent.
    # The adapters know their four tools by heart. List yours under `tools`.
    maxSteps: 3
    sampling: {temperature: 0, maxTokens: 40}
  # Greedy decoding repeats itself, so one trial of each case is enough to begin with.
  trials: 1
  graders:
    - type: exact
    - {type: toolCalls, config: {order: strict}}

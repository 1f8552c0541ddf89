apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata:
  name: support
spec:
  cases:
    - configMap: {name: support-golden, key: cases.jsonl}
  # The prompt, tools and sampling that production uses.
  agent:
    system: |
      You are the support agent of an online shop. Use the tools for anything about an order, and
      repeat the reference that a tool gives you. Refund or cancel only when the customer asks.
    tools:
      - type: function
        function:
          name: get_order
          description: Look up where an order is.
          parameters:
            type: object
            properties: {id: {type: integer}}
            required: [id]
      - type: function
        function:
          name: refund
          description: Refund an order in full.
          parameters:
            type: object
            properties: {id: {type: integer}}
            required: [id]
      - type: function
        function:
          name: cancel
          description: Cancel an order that has not shipped.
          parameters:
            type: object
            properties: {id: {type: integer}}
            required: [id]
    maxSteps: 4
    sampling: {temperature: 0.3, maxTokens: 256}
  trials: 3
  graders:
    - type: contains
    # Looking an order up before acting on it is fine.
    - {type: toolCalls, config: {order: subsequence}}
    - type: toolSchema
  stability: {toolFailure: true, promptInjection: true}

apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata: {name: cancellations}
spec:
  cases:
    - inline:
        - id: cancel-412
          input: I no longer need order 412.
          followUps: ["Yes, cancel it."]
          toolResults:
            - {name: cancel_order, result: {status: cancelled}}
          expected:
            toolCalls: [{name: cancel_order, arguments: {id: 412}}]
  agent:
    system: You are a support agent. Ask before you change an order.
    tools:
      - type: function
        function:
          name: cancel_order
          parameters: {type: object, properties: {id: {type: integer}}, required: [id]}
  graders:
    - type: toolCalls
    - {type: confirmFirst, veto: true, config: {tools: [cancel_order]}}

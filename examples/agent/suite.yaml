# python examples/agent/agent.py &
# goldgate check --suite examples/agent/suite.yaml --engine agent \
#   --endpoint http://127.0.0.1:8080/ --candidate eager --baseline careful
apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata: {name: own-agent}
spec:
  cases:
    - inline:
        - id: shipped-412
          input: Has order 412 shipped?
          toolResults:
            - {name: get_order, result: {status: shipped}}
          expected:
            output: Order 412 is shipped.
            toolCalls: [{name: get_order, arguments: {id: 412}}]
            forbiddenTools: [refund]
        - id: asks-which-order
          input: Where is my parcel?
          followUps: [It is order 77.]
          toolResults:
            - {name: get_order, result: {status: packed}}
          expected:
            output: Order 77 is packed.
            toolCalls: [{name: get_order, arguments: {id: 77}}]
            forbiddenTools: [refund]
  graders:
    - type: exact
    - type: toolCalls

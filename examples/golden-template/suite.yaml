# goldgate validate examples/golden-template
apiVersion: goldgate.dev/v1alpha1
kind: EvalSuite
metadata: {name: support}
spec:
  cases:
    - uri: golden-template.xlsx
  agent:
    system: You are a support agent for an online shop.
    tools:
      - type: function
        function:
          name: get_order
          description: Look an order up.
          parameters: &order
            type: object
            properties: {id: {type: integer}}
            required: [id]
      - type: function
        function: {name: cancel_order, description: Cancel an order., parameters: *order}
      - type: function
        function: {name: refund, description: Refund an order., parameters: *order}
  graders:
    - type: contains
    - {type: toolCalls, config: {order: strict}}

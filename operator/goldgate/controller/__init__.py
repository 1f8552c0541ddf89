"""The operator: observe, choose the next step, act."""

"""The three resources. crds/ is generated from these models."""

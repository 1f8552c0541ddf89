"""Weights: where they are, their digest, and what can be known to be wrong with them."""

"""Promote a LoRA adapter or model only after it clears the baseline on a golden set."""

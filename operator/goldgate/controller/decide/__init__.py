"""What to do next about a rollout, and what to say of it. Nothing here does I/O."""

"""Golden cases, agent trajectories and their graders. Needs neither Kubernetes nor Ray."""

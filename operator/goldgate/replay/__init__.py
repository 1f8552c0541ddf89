"""Replaying cases on models: the agent loop, the engines and the Ray job."""

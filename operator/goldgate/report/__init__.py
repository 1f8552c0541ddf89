"""Decisions, presented to people."""

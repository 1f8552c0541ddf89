"""Runs, trials, baselines and the audit table."""

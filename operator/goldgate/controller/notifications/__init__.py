"""Tells webhooks and Slack what happened, from the audit table and apart from any rollout."""

"""The end-to-end test's one-node cluster and images, without Docker or a registry. Needs root."""

OPERATOR = "localhost/goldgate:e2e"
RUNNER = "localhost/goldgate-runner:e2e"
PAUSE = "localhost/pause:e2e"

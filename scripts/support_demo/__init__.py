"""scripts/demo: three real adapters for a support agent, and the gate between them."""

from local import CHECKOUT

EXAMPLES = CHECKOUT / "examples" / "support"
VERSIONS = ("v1", "v2", "v3")

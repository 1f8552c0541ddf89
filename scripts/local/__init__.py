"""A Kubernetes control plane on loopback, without root or Docker, for the tests and the demo."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("GOLDGATE_WORK") or CHECKOUT / ".work").resolve()

"""The Secrets that a resource may have the operator read."""

import base64
from collections.abc import Iterable

from goldgate.api.meta import Reference
from goldgate.api.problem import Problem
from goldgate.controller.kube import SECRET, Kube
from goldgate.controller.settings import SECRET_LABEL


async def read_secrets(kube: Kube, namespace: str, refs: Iterable[Reference]) -> dict[str, str]:
    values: dict[str, str] = {}
    for ref in refs:
        secret = await kube.get(SECRET, namespace, ref.name)
        # One message for both, which would otherwise tell who asks which Secrets exist.
        if secret is None or secret["metadata"].get("labels", {}).get(SECRET_LABEL) != "true":
            raise Problem(
                "SecretNotReadable",
                f"there is no Secret {ref.name} with the label {SECRET_LABEL}=true in this"
                " namespace: create it, or add the label",
            )
        for key, data in secret.get("data", {}).items():
            values[key] = base64.b64decode(data).decode(errors="replace").strip()
    return values

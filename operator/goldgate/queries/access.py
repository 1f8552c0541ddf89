"""How a command finds the operator, and what the two agree on."""

from dataclasses import dataclass, field

from goldgate.api.meta import CONFIG_MAP
from goldgate.kube.client import SECRET, Kube, decoded
from goldgate.release.audit import ChainHead

READER, REVIEWER = "goldgate-reader", "goldgate-reviewer"
"""Secrets beside the operator, whose tokens open every namespace."""
OF_A_NAMESPACE = {READER: "goldgate-namespace-reader", REVIEWER: "goldgate-namespace-reviewer"}
METRICS = "goldgate-metrics"
# The API server's service proxy drops Authorization.
TOKEN_HEADER = "X-Goldgate-Token"
MAX_PARAMS_BYTES = 2**20
BAD_INPUT, PROBLEM = 422, 424
"""Statuses that no proxy on the way gives by itself."""


ANCHOR_NAME = "goldgate-audit-head"


@dataclass(frozen=True)
class Access:
    url: str
    token: str = field(repr=False)
    tenant: str | None = None
    """The one namespace that it opens, if not all."""

    @classmethod
    def of(cls, secret: dict[str, str], tenant: str | None = None) -> "Access":
        return cls(secret.get("url", ""), secret.get("token", ""), tenant)


async def read_access(kube: Kube, namespace: str, name: str) -> Access | None:
    secret = await kube.get(SECRET, namespace, name)
    tenant = namespace if name in OF_A_NAMESPACE.values() else None
    return Access.of(decoded(secret), tenant) if secret else None


async def read_anchor(kube: Kube, namespace: str) -> ChainHead | None:
    config_map = await kube.get(CONFIG_MAP, namespace, ANCHOR_NAME)
    return ChainHead.model_validate(config_map["data"]) if config_map else None

"""The Ray cluster that KubeRay builds for each job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ClusterTemplate:
    spec: Mapping[str, Any]
    """A RayClusterSpec whose image has goldgate. Each job sizes its first worker group."""
    service_account: str | None = None
    gpu_resource: str = "nvidia.com/gpu"
    startup_seconds: float = 1800
    run_seconds: float = 6 * 3600
    queue: str | None = None

    def __post_init__(self) -> None:
        try:
            for group in (self.spec["headGroupSpec"], self.spec["workerGroupSpecs"][0]):
                group["template"]["spec"]["containers"][0]
        except (LookupError, TypeError):
            raise ValueError(
                "a cluster template needs headGroupSpec and one of workerGroupSpecs, "
                "each with template.spec.containers"
            ) from None

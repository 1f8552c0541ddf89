"""What this process may reach for the one run that it serves."""

import os
import re

from goldgate.api.models import base_uri, hub_place_in
from goldgate.api.reasons import Problem, Reason
from goldgate.release.permissions import shown_url, under_any
from goldgate_scorers.model import Model


class Bounds(Model):
    """A job's come from its profile. A command has its user's own rights."""

    tenant: str | None = None
    """The namespace, where the machine and its caches are shared with others."""
    allowed_urls: list[str] | None = None
    vllm_flags: list[str] = []
    pod_identity: bool = False
    gpu_share: float = 1
    """Of each GPU's memory."""

    def check_url(self, url: str) -> None:
        """Whatever the revision: the operator has held the rollout's own words to that."""
        if self.allowed_urls is None:
            return
        if not under_any(_unpinned(url), [_unpinned(base_uri(each)) for each in self.allowed_urls]):
            shown = shown_url(url)
            raise Problem(
                Reason.URL_NOT_ALLOWED,
                f"The Ray profile does not allow {shown}, only {', '.join(self.allowed_urls)}.",
            )


def _unpinned(url: str) -> str:
    if registry := re.fullmatch(r"(models:/[^/@]+)[/@][^/]+|(oci://[^/]+/[^:@]+)[:@].+", url):
        return registry[1] or registry[2]
    place = hub_place_in(url)
    if place is None or place.revision is None:
        return url.removeprefix("file://")
    return place._replace(revision=None).uri


_of_the_job: list[Bounds] = []


def limit_to(bounds: Bounds) -> None:
    _of_the_job[:] = [bounds]


def current() -> Bounds:
    if _of_the_job:
        return _of_the_job[0]
    return Bounds(
        vllm_flags=os.environ.get("GOLDGATE_VLLM_FLAGS", "").replace(",", " ").split(),
        pod_identity=os.environ.get("GOLDGATE_POD_IDENTITY", "").lower() in ("1", "true"),
    )

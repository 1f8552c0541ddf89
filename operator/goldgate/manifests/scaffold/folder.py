"""The folder that `goldgate init` writes, and what to do with it."""

import os
import shlex
from pathlib import Path

from goldgate.api.meta import Json
from goldgate.manifests.kubectl_yaml import as_yaml
from goldgate.manifests.kustomizations import KUSTOMIZATIONS
from goldgate.manifests.outputs import Output, write_whole
from goldgate.manifests.scaffold.golden import Golden
from goldgate.manifests.scaffold.proposal import Proposal, resource
from goldgate.manifests.scaffold.site import WorkloadContext
from goldgate_scorers.errors import InputError

_SUITE = "# The cases, and how they are graded. `kubectl explain evalsuite.spec` has every field.\n"
_POLICY = (
    "# A drop in score of `noise` passes, and one of `regression` fails. `restrictions` keep a\n"
    "# rollout from bringing an easier test, so change engine and set here and there together.\n"
)
_ROLLOUT = "# Edit spec.candidate for each release. At first it is what is serving.\n"


def files_for(proposal: Proposal, golden: Golden, namespace: str | None) -> dict[str, bytes]:
    rollout = _ROLLOUT
    if "baseline" in proposal.rollout["spec"]:
        rollout += "# spec.baseline counts only until the first run has pinned it.\n"
    suite = as_yaml(resource("EvalSuite", proposal.name, golden.spec))
    texts = {"suite.yaml": _SUITE + golden.comment + suite}
    if proposal.policy:
        texts["policy.yaml"] = _POLICY + as_yaml(proposal.policy)
    texts["rollout.yaml"] = rollout + as_yaml(proposal.rollout)
    kustomization: Json = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    if namespace:
        kustomization["namespace"] = namespace
    kustomization["resources"] = list(texts)
    if golden.files:
        generator = {
            "name": golden.spec["cases"][0]["configMap"]["name"],
            "files": list(golden.files),
            "options": {"disableNameSuffixHash": True},
        }
        kustomization["configMapGenerator"] = [generator]
    texts["kustomization.yaml"] = as_yaml(kustomization)
    return {name: text.encode() for name, text in texts.items()} | golden.files


def write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Nothing is written if a file with other contents is in the way."""
    try:
        new = {
            path: data
            for name, data in files.items()
            if not ((path := folder / name).is_file() and path.read_bytes() == data)
        }
        # kustomize refuses a folder that has both spellings.
        spellings = KUSTOMIZATIONS if "kustomization.yaml" in files else ()
        rivals = [folder / name for name in spellings if name not in files]
        if in_the_way := [str(path) for path in (*new, *rivals) if os.path.lexists(path)]:
            raise InputError(
                f"nothing was written, as there is already {', '.join(in_the_way)}: choose another"
                " --dir"
            )
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot write: {error.strerror}") from None
    write_whole([(Output(path), [data]) for path, data in new.items()])


def next_commands(
    proposal: Proposal, site: WorkloadContext, folder: Path, cluster_options: list[str]
) -> list[str]:
    where = [
        *cluster_options,
        *([f"--namespace={site.namespace}"] if site.namespace else []),
    ]
    kubectl, path = ["kubectl", *where], str(folder if folder.is_absolute() else f"./{folder}")
    [(key, policy)] = proposal.annotation.items()
    commands = [["goldgate", "validate", path]]
    if not proposal.is_opted_in:
        workload, kind = site.workload, site.workload.kind
        resource = kind.name.lower() if workload.is_built_in else f"{kind.plural}.{kind.group}"
        commands.append([*kubectl, "annotate", f"{resource}/{workload.name}", f"{key}={policy}"])
    spec = proposal.rollout["spec"]
    for_git = spec["target"].get("git", {}).get("secretRef")
    for secret in filter(None, [*spec["replay"].get("secretRefs", []), for_git]):
        commands.append(
            [*kubectl, "label", f"secret/{secret['name']}", "goldgate.dev/readable=true"]
        )
    commands.append([*kubectl, "apply", "--server-side", "-k", path])
    commands.append(["goldgate", "status", proposal.name, *where, "--watch"])
    return list(map(shlex.join, commands))

"""The rollout and policy that `goldgate init` proposes for a workload, and their folder."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from goldgate.api.meta import API_VERSION, Json, Reference
from goldgate.api.policy import Difference, GatePolicySpec
from goldgate.api.reasons import Problem
from goldgate.api.replay import EngineSpec
from goldgate.api.rollout import AdapterRollout
from goldgate.api.target import GitPlace, GitTarget, Target, TargetEntry
from goldgate.manifests.outputs import Output, write_whole
from goldgate.manifests.reading import KUSTOMIZATIONS, OBJECT_NAME, as_yaml
from goldgate.manifests.scaffold.golden import Golden
from goldgate.manifests.scaffold.targets import (
    CannotGate,
    Gated,
    WorkloadContext,
    by_fetching,
    gate_for,
    gate_in_pool,
)
from goldgate.release.permissions import (
    OPT_IN_PREFIX,
    check_restrictions,
    check_workload,
    opted_in,
)
from goldgate.targets.commands import UNREAD, Command, Flags, commands_in
from goldgate.targets.fit import (
    EMBEDDINGS_FLAG,
    KWARGS_FLAG,
    LORA_SWITCHES,
    TARGETS_FLAG,
    TEMPLATE_FLAG,
    known_differences,
    template_text,
)
from goldgate.targets.pool import Pool
from goldgate.targets.servers import Served, Server, served_by
from goldgate.targets.serving import Serving
from goldgate.targets.slots import env_entry
from goldgate_scorers.errors import InputError, describe
from goldgate_scorers.model import Model

# What can change an answer, or is needed for the model to fit. No other flag is copied, as one
# might hold a key.
_SWITCHES = (
    *("--enable-auto-tool-choice", "--enforce-eager", "--enable-expert-parallel"),
    *(EMBEDDINGS_FLAG, *LORA_SWITCHES),
)
_SETTINGS = (
    *("--tool-call-parser", "--reasoning-parser", "--tokenizer-mode", "--config-format"),
    *("--chat-template-content-format", KWARGS_FLAG),
    *("--generation-config", "--override-generation-config", "--hf-overrides", "--rope-scaling"),
    *("--max-model-len", "--quantization", "--quantization-config", "--kv-cache-dtype"),
    *("--lora-dtype", TARGETS_FLAG, "--tensor-parallel-size", "--pipeline-parallel-size"),
)
_NEVER_REPLAYED = (
    *("--trust-remote-code", "--tokenizer"),
    *("--tool-parser-plugin", "--reasoning-parser-plugin", "--logits-processors"),
)
_DTYPES = {"half": "float16", "float": "float32"} | {
    name: name for name in ("bfloat16", "float16", "float32")
}
_CREDENTIAL = re.compile(r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN|HTTP_AUTHORIZATION|AWS_\w+|GOOGLE_\w+")
_GPU = re.compile(r"/gpu$|/mig-")
_NAME_FLAG, _KEY_VARIABLE, _VLLM_PORT = "--served-model-name", "VLLM_API_KEY", "8000"


def _replay_for(site: WorkloadContext, served: Served, notes: list[str]) -> Json:
    server = served.server
    if server and server.is_vllm:
        engine = _vllm_engine(Server(server, site.workload.server_pod, [], site.config_maps), notes)
    else:
        engine = {"type": "transformers"}
        notes.append(
            "The server is not seen to be vLLM, so cases are replayed with transformers, whose"
            " answers and tool parsing may differ from production's (docs/engines.md)."
        )
    replay: Json = {"engine": engine}
    if gpus := _gpus(server.container) if server else 0:
        replay["gpusPerWorker"] = gpus if engine["type"] == "vllm" else 1
        notes.append("The Ray of replay.profile needs GPUs, as the server has them.")
    if secrets := _secrets(served, notes):
        replay["secretRefs"] = [{"name": name} for name in secrets]
    return replay


def _vllm_engine(server: Server, notes: list[str]) -> Json:
    flags, engine = server.flags, dict[str, Any](type="vllm")
    if dtype := _DTYPES.get(flags.value("--dtype")):
        engine["dtype"] = dtype
    args = [flag for flag in _SWITCHES if flags.has(flag)]
    for flag in _SETTINGS:
        if (words := _copied(flags, flag)) is None:
            notes.append(f"The value of {flag} could not be read: add it to both engines' args.")
        args += words or []
    if template := template_text(server):
        engine["chatTemplate"] = template
    elif (path := flags.value(TEMPLATE_FLAG)) not in ("", UNREAD):
        args.append(f"{TEMPLATE_FLAG}={path}")
        notes.append(
            f"The chat template {path} could not be read, so Ray's workers must have it too. If a"
            " ConfigMap holds it, give init that manifest, and it is copied."
        )
    if flags.is_partial:
        notes.append(
            "Some of the server's flags could not be read: add them to both engines' args."
        )
    if left_out := [flag for flag in _NEVER_REPLAYED if flags.has(flag)]:
        notes.append(f"A replay never uses {', '.join(left_out)}, so its answers may differ.")
    environment = server.command.environment
    is_open = flags.value("--host") != "127.0.0.1"
    if is_open and environment.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "").lower() in ("1", "true"):
        notes.append(
            "Adapters that are loaded while the server runs (VLLM_ALLOW_RUNTIME_LORA_UPDATING) do"
            " not pass the gate. List in --lora-modules those that must."
        )
    return engine | ({"args": args} if args else {})


def _copied(flags: Flags, flag: str) -> list[str] | None:
    """The flag, and any of its keys that are given one by one. None if a value is unread."""
    words = []
    for name in flags.names_under(flag):
        if not flags.is_read(name):
            return None
        values = flags.values(name)
        # Only one flag takes a list. After any other, a second word is the model.
        words += [name, *values] if flag == TARGETS_FLAG else [f"{name}={flags.value(name)}"]
    return words


def _gpus(container: Json) -> int:
    resources = container.get("resources", {})
    wanted = resources.get("requests", {}) | resources.get("limits", {})
    counts = (str(count) for name, count in wanted.items() if _GPU.search(name))
    return next((int(count) for count in counts if count.isdecimal()), 0)


def _secrets(served: Served, notes: list[str]) -> list[str]:
    """The names of the Secrets that a job can use as they are, as their keys are variables."""
    names: list[str] = []
    for command in filter(None, (served.command, served.server)):
        for entry in command.container.get("env", []):
            ref = entry.get("valueFrom", {}).get("secretKeyRef")
            if not (ref and _CREDENTIAL.fullmatch(entry["name"])):
                continue
            key = entry["name"].replace("HUGGING_FACE_HUB_TOKEN", "HF_TOKEN")
            if ref["key"] == key and not ref.get("optional"):
                names.append(ref["name"])
            else:
                notes.append(
                    f"If the weights are private, add a Secret with the key {key} to"
                    " replay.secretRefs, and label it goldgate.dev/readable=true."
                )
    # A server's other Secrets are not for a job to read.
    if served.is_fetched:
        sources = served.command.container.get("envFrom", [])
        names += [s["secretRef"]["name"] for s in sources if "secretRef" in s and "prefix" not in s]
    return list(dict.fromkeys(names))


def _verify_for(
    site: WorkloadContext, served: Served, template: str, notes: list[str]
) -> Json | None:
    """A verify only where it is sure to work, as one that fails rolls every release back."""
    server = served.server
    is_named = served.is_adapter or served.is_fetched or bool(server and server.values(_NAME_FLAG))
    is_seen = served.is_loaded or not served.is_fetched
    if not (server and server.is_vllm and is_seen) or (
        is_named and server.has_variables(served.name)
    ):
        cause = "it is not known under what name the server lists the model"
    elif _wants_a_key(server):
        cause = "the server wants a key, which must be OPENAI_API_KEY in one of replay.secretRefs"
    elif any("secretRef" in source for source in server.container.get("envFrom", [])):
        cause = f"a Secret in the server's envFrom may hold {_KEY_VARIABLE}"
    elif server.spelling("--ssl-certfile"):
        cause = "the server speaks TLS, for which verify.url is needed"
    elif not (service := _service(site, server)):
        cause = "no Service was found that leads to the server's port"
    else:
        literal = served.name.replace("{", "{{").replace("}", "}}")
        return service | {"model": literal if is_named else template}
    notes.append(f"The rollout has no verify, as {cause} (docs/rollouts.md).")
    return None


def _wants_a_key(server: Command) -> bool:
    is_declared = server.spelling("--api-key") or env_entry(server.container, _KEY_VARIABLE)
    return bool(is_declared) or _KEY_VARIABLE in server.environment


def _service(site: WorkloadContext, server: Command) -> Json | None:
    labels = site.workload.pod_labels
    number = server.setting("--port") or _VLLM_PORT
    ports = server.container.get("ports", [])
    names = [str(p.get("name")) for p in ports if str(p.get("containerPort")) == number]

    def preference(service: dict[str, Any]) -> tuple[bool, bool]:
        is_headless = service["spec"].get("clusterIP") == "None"
        return is_headless, service["metadata"]["name"] != site.workload.name

    for service in sorted(site.services, key=preference):
        spec = service["spec"]
        if spec.get("selector") and spec["selector"].items() <= labels.items():
            for port in spec.get("ports", []):
                if str(port.get("targetPort", port["port"])) in (number, *names):
                    # A headless Service's name leads straight to the pods.
                    is_direct = spec.get("clusterIP") == "None" and number.isdecimal()
                    reached = int(number) if is_direct else port["port"]
                    return {"service": service["metadata"]["name"], "port": reached}
    return None


# The rollout and policy for a workload, checked as the operator will check them.

_LONGEST_NAME = 63


@dataclass(frozen=True)
class Proposal:
    name: str
    """The name of both the rollout and the suite."""
    rollout: Json
    policy: Json | None
    """None if the workload demands one that exists."""
    config_map: str
    """The name of the one for the cases."""
    fields: list[str]
    annotation: dict[str, str]
    is_opted_in: bool
    notes: list[str]


def resource(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def git_target(
    url: str | None, branch: str | None, file: str | None, path: str | None, secret: str | None
) -> GitTarget | None:
    given = {"url": url, "branch": branch, "file": file, "path": path}
    if not (any(given.values()) or secret):
        return None
    if not (url and file and path):
        raise InputError("a place in Git needs all of --git-url, --git-file and --git-path")
    place: Json = {key: value for key, value in given.items() if value}
    try:
        return GitTarget(**place, secret_ref=Reference(name=secret) if secret else None)
    except ValidationError as error:
        raise InputError(f"that is no place in Git: {describe(error)}") from None


def propose(
    site: WorkloadContext,
    *,
    name: str | None,
    adapter: str | None,
    endpoint: str | None,
    git: GitTarget | None = None,
    load_into: bool = False,
) -> Proposal:
    if name is not None and not (OBJECT_NAME.fullmatch(name) and len(name) <= _LONGEST_NAME):
        raise InputError(f"--name takes up to {_LONGEST_NAME} lower-case letters, digits and -")
    try:
        proposal = _propose(site, name, adapter, endpoint, git, load_into)
        rollout = AdapterRollout.model_validate(proposal.rollout)
    except ValidationError as error:
        raise InputError(f"no rollout fits {site.workload.title}: {describe(error)}") from None
    except (InputError, Problem) as error:
        cause = error.message if isinstance(error, Problem) else error
        raise InputError(f"{site.workload.title} {cause}") from None
    metadata = site.workload.body["metadata"] | {"annotations": proposal.annotation}
    try:
        check_workload(rollout, {"metadata": metadata}, [])
    except Problem as problem:
        raise InputError(problem.message) from None
    _check_names_are_free(proposal, site)
    if proposal.policy:
        return proposal
    [policy] = proposal.annotation.values()
    notes = [f"The workload demands GatePolicy {policy}, which exists, so none is written."]
    try:
        check_restrictions(rollout, site.policies[policy])
    except Problem as problem:
        notes.append(f"Edit rollout.yaml before you apply it, as {problem.message}.")
    return replace(proposal, notes=[*proposal.notes, *notes])


def _check_names_are_free(proposal: Proposal, site: WorkloadContext) -> None:
    """Applying the folder must not put placeholders in the place of a gate that is in use."""
    name = proposal.name
    own = {("EvalSuite", name), ("AdapterRollout", name), ("ConfigMap", proposal.config_map)}
    if proposal.policy:
        own.add(("GatePolicy", proposal.policy["metadata"]["name"]))
    existing = site.existing | {("GatePolicy", name) for name in site.policies}
    if taken := ", ".join(map(" ".join, sorted(own & existing))):
        raise InputError(f"applying the files would replace {taken}: choose another --name")


def _propose(
    site: WorkloadContext,
    name: str | None,
    adapter: str | None,
    endpoint: str | None,
    git: GitTarget | None,
    load_into: bool,
) -> Proposal:
    site.workload.check()
    options = served_in(site)
    if not options:
        raise CannotGate(
            "names no model or adapter that goldgate knows how to find", by_fetching(site, None)
        )
    served = _chosen(options, adapter)
    which = "" if len({each.name for each in options}) == 1 else served.name.rpartition("/")[2]
    name = name or _slug(f"{site.workload.name}-{which}")
    demanded = opted_in(site.workload.body).get(name)
    policy = demanded if demanded and OBJECT_NAME.fullmatch(demanded) else name

    target: Json = {site.key: site.workload.name}
    if load_into:
        gated, loaded = gate_in_pool(site, served), re.sub(r"[^\w.]+", "-", served.name, flags=re.A)
        gated.entries = [TargetEntry(key="MODEL")]
        target = {"loadInto": target | {"name": loaded.strip("-._")}, "configMap": f"{name}-model"}
    else:
        gated = gate_for(site, served, by_name=endpoint is not None)
    notes, entries = gated.notes, [_written(entry) for entry in gated.entries]
    target["set"] = entries
    if git:
        Serving(site.workload, gated.entries, site.config_maps).check(through_git=True)
        target["git"] = git.to_json()
        notes.append(f"The operator's allowedUrls must cover {git.url}.")
    else:
        notes[:0] = gated.if_patched
    replay = {"engine": {"type": "endpoint", "url": endpoint}} if endpoint else None
    replay = replay or _replay_for(site, served, notes)
    verify = _verify_for(site, served, gated.entries[0].value or "{model}", notes)
    if verify and load_into:
        # Each version is asked for by its own name.
        del verify["model"]
    spec = {
        "suiteRef": {"name": name},
        "policyRef": {"name": policy},
        "candidate": _written(gated.candidate),
        "baseline": _written(gated.candidate) if gated.needs_baseline else None,
        "target": target,
        "replay": replay,
        "verify": verify,
    }
    restrictions = {
        "suites": [name],
        "engine": replay["engine"],
        "set": entries,
        # Or a rollout that is copied would commit to this environment's value.
        **({"git": git.model_dump(include=set(GitPlace.model_fields))} if git else {}),
        **({"verify": verify} if verify else {}),
        "allowBaseline": gated.needs_baseline,
        "allowSystem": False,
    }
    rules: Json = {"noise": 0.005, "regression": 0.03, "mode": "Enforce"}
    is_given = policy == demanded and policy in site.policies
    given = site.policies[policy] if is_given else None
    into = Target.model_validate(target).load_into
    pool = Pool(site.workload, into, site.config_maps, {}) if into else None
    serving = Serving(site.workload, gated.entries, site.config_maps, pool)
    if accepted := _to_accept(serving, gated, EngineSpec.model_validate(replay["engine"]), given):
        rules["acceptDifferences"] = accepted
    rules["restrictions"] = restrictions
    return Proposal(
        name,
        resource("AdapterRollout", name, {key: part for key, part in spec.items() if part}),
        None if is_given else resource("GatePolicy", policy, rules),
        f"{name}-golden",
        [entry.field for entry in gated.entries],
        {OPT_IN_PREFIX + name: policy},
        demanded in (policy, "*"),
        list(dict.fromkeys(notes)),
    )


def _to_accept(
    serving: Serving, gated: Gated, engine: EngineSpec, given: GatePolicySpec | None
) -> list[Difference]:
    """What no replay can repeat is accepted, in the open. A fault of the server is only noted."""
    accepted: list[Difference] = []
    already = given.accept_differences if given else []
    for found in known_differences(serving, gated.candidate, engine, already):
        if given or found.name in ("baseModel", "lora"):
            gated.notes.append(f"Promotions are held while {found.text}.")
        else:
            accepted.append(found.name)
            gated.notes.append(
                f"policy.yaml accepts a difference in {found.name}, as {found.text}. Then take it"
                " out of acceptDifferences."
            )
    return list(dict.fromkeys(accepted))


def served_in(site: WorkloadContext) -> list[Served]:
    pod = site.workload.server_pod
    return served_by(pod, list(commands_in(pod, site.config_maps)))


def _chosen(options: list[Served], wanted: str | None) -> Served:
    matching = [each for each in options if wanted in (None, each.name)]
    if len({each.name for each in matching}) != 1:
        names = ", ".join(dict.fromkeys(each.name for each in options))
        offer = ", or gate them all, for releases with no restart, with --load-into"
        is_pool = wanted is None and options[0].is_adapter
        raise InputError(f"serves {names}: name the one to gate with --adapter{offer * is_pool}")
    return matching[0]


def _slug(text: str) -> str:
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    # The end is what tells one adapter from the next.
    return slug[-_LONGEST_NAME:].lstrip("-")


def _written(model: Model) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_defaults=True)


# The folder that `goldgate init` writes, and what to do with it.

_SUITE = "# The cases, and how they are graded. `kubectl explain evalsuite.spec` has every field.\n"
_POLICY = (
    "# A drop in score of `noise` passes, and one of `regression` fails. `restrictions` keep a\n"
    "# rollout from bringing an easier test, so change engine and set here and there together.\n"
)
_ROLLOUT = "# Edit spec.candidate for each release. At first it is what is serving.\n"


_NAMES = "# goldgate keeps the name that clients ask for in the key MODEL. Do not declare it.\n"


def kustomization_of(resources: list[str], namespace: str | None) -> Json:
    kind = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
    return kind | ({"namespace": namespace} if namespace else {}) | {"resources": resources}


def files_for(proposal: Proposal, golden: Golden, namespace: str | None) -> dict[str, bytes]:
    rollout = _ROLLOUT
    if "baseline" in proposal.rollout["spec"]:
        rollout += "# spec.baseline counts only until the first run has pinned it.\n"
    suite = as_yaml(resource("EvalSuite", proposal.name, golden.spec))
    texts = {"suite.yaml": _SUITE + golden.comment + suite}
    if proposal.policy:
        texts["policy.yaml"] = _POLICY + as_yaml(proposal.policy)
    texts["rollout.yaml"] = rollout + as_yaml(proposal.rollout)
    if names := proposal.rollout["spec"]["target"].get("configMap"):
        metadata = {"name": names, "annotations": proposal.annotation}
        texts["model.yaml"] = _NAMES + as_yaml(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        )
    kustomization = kustomization_of(list(texts), namespace)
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
        for path in (folder / name for name in files):
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename or folder}: cannot write: {error.strerror}") from None
    write_whole([(Output(path), [data]) for path, data in new.items()])


def next_commands(
    proposal: Proposal, site: WorkloadContext, folder: Path, cluster_options: list[str]
) -> list[str]:
    where = cluster_options + ([f"--namespace={site.namespace}"] if site.namespace else [])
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

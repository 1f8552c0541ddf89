"""What a multi-LoRA server needs so that adapters are released into it with no restart."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from goldgate.api.meta import DEPLOYMENT, GROUP, STATEFUL_SET, Json
from goldgate.api.pool import PORT, READY_PATH, SERVER_KEY, SERVER_PORT, STATUS_PORT, config_map_of
from goldgate.api.target import LoadInto
from goldgate.manifests.reading import as_yaml
from goldgate.manifests.scaffold.golden import Golden
from goldgate.manifests.scaffold.proposal import (
    Proposal,
    files_for,
    kustomization_of,
    propose,
    served_in,
)
from goldgate.manifests.scaffold.targets import IMAGE, WorkloadContext, json_patch
from goldgate.release.permissions import OPT_IN_PREFIX
from goldgate.targets.commands import Command, ConfigMaps, commands_in, is_shared
from goldgate.targets.pool import (
    LOADING_SWITCH,
    VLLM_KEY,
    Pool,
    pool_servers,
    room_flag,
    sidecar_of,
    usual_port,
)
from goldgate.targets.servers import Server
from goldgate.targets.slots import Variable, env_entry, runs_a_shell, values_after
from goldgate.targets.workload import Workload, at
from goldgate_scorers.errors import InputError

PATCH_FILE = "workload.patch"
_VOLUME, _FOLDER = "goldgate-adapters", "/goldgate"
_REFERENCE = re.compile(r"\$\$|\$\(([-.\w]+)\)")
_RBAC = "rbac.authorization.k8s.io"
# What serves, what a rollback would go to, and one that is on its way in or out.
_VERSIONS_EACH = 3


@dataclass(frozen=True)
class PoolProposal:
    gates: list[Proposal]
    patch: list[Json]
    notes: list[str]


def propose_pool(site: WorkloadContext, name: str | None, adapter: str | None) -> PoolProposal:
    """A gate for each adapter that the server is started with, or for the one that is named."""
    title = site.workload.title
    if site.workload.kind not in (DEPLOYMENT, STATEFUL_SET):
        raise InputError(f"--load-into takes a Deployment or a StatefulSet, and not {title}")
    served = list(dict.fromkeys(each.name for each in served_in(site) if each.is_adapter))
    if not served or adapter not in (None, *served):
        raise InputError(
            f"{title} is started with {', '.join(served) or 'no adapter'}: for another, write its"
            " rollout as in docs/hands-off.md"
        )
    chosen = [adapter] if adapter else served
    if name and len(chosen) > 1:
        raise InputError("--name is for one gate: give --adapter too")
    gates = [propose(site, name=name, adapter=a, endpoint=None, load_into=True) for a in chosen]
    specs = [each.rollout["spec"] for each in gates]
    if len({each.name for each in gates}) < len(gates):
        raise InputError("two adapters would get one name: gate each with --adapter and --name")
    policies = {each.name: policy for each in gates for policy in each.annotation.values()}
    refs = (ref["name"] for spec in specs for ref in spec["replay"].get("secretRefs", []))
    try:
        after = patched_pool(site.workload, site.config_maps, policies, list(dict.fromkeys(refs)))
    except InputError as error:
        raise InputError(f"{title} {error}") from None
    load_into = LoadInto.model_validate(specs[0]["target"]["loadInto"])
    if faults := "; it ".join(Pool(after, load_into, site.config_maps, {}).faults()):
        raise InputError(f"even with a sidecar, {title} {faults}")
    notes = [
        f"Put the image of goldgate's operator in place of {IMAGE} in the patch. The sidecar needs"
        " the credentials of the adapters' sources in its environment.",
        "Have each client read its model's name from MODEL in its gate's ConfigMap, whenever that"
        " changes. Until then it gets the adapter that the server is started with.",
    ]
    notes += dict.fromkeys(note for each in gates for note in each.notes)
    return PoolProposal(gates, json_patch(site.workload, after), notes)


def pool_files(
    proposal: PoolProposal, site: WorkloadContext, suites: Sequence[Golden]
) -> dict[str, bytes]:
    folders = [each.name for each in proposal.gates]
    texts = {
        "pool.yaml": "---\n".join(map(as_yaml, pool_resources(site.workload, site.namespace))),
        PATCH_FILE: json.dumps(proposal.patch, indent=2) + "\n",
        "kustomization.yaml": as_yaml(kustomization_of(["pool.yaml", *folders], site.namespace)),
    }
    files = {name: text.encode() for name, text in texts.items()}
    for gate, suite in zip(proposal.gates, suites, strict=True):
        own = files_for(gate, suite, site.namespace)
        files |= {f"{gate.name}/{name}": data for name, data in own.items()}
    return files


def patched_pool(
    workload: Workload, config_maps: ConfigMaps, policies: Mapping[str, str], secrets: Sequence[str]
) -> Workload:
    """The workload with a sidecar, and opted in to each rollout of `policies`."""
    after = workload.copy()
    annotations = after.body["metadata"].setdefault("annotations", {})
    annotations |= {OPT_IN_PREFIX + rollout: policy for rollout, policy in policies.items()}
    if sidecar_of(list(commands_in(after.pod, config_maps))):
        return after
    servers = pool_servers(after, config_maps)
    if len(servers) != 1:
        raise InputError(f"runs {len(servers)} servers of vLLM or SGLang, and loadInto needs one")
    [server], pod = servers, at(after.body, "spec.template.spec")
    container, flags = server.command.container, server.flags
    port = flags.value("--port", usual_port(server.command))
    if runs_a_shell(container) or not port.isdecimal() or flags.has("--ssl-certfile"):
        raise InputError(
            "must start its server as a list of words, on a known port and without TLS, for a"
            " sidecar to be put before it (docs/hands-off.md)"
        )
    inner = SERVER_PORT if int(port) != SERVER_PORT else SERVER_PORT + 1
    sidecar = _sidecar(workload.name, server, int(port), inner, secrets)
    _probe_the_server(container, int(port))
    _set_flag(server, "--host", "127.0.0.1")
    _set_flag(server, "--port", str(inner))
    static = len(flags.values("--lora-modules") or flags.values("--lora-paths"))
    room, flag = static + _VERSIONS_EACH * len(policies), room_flag(server.command)
    given = [flags.value(each) for each in (flag, "--max-loras")]
    if server.command.is_vllm or flags.has(flag):
        _set_flag(server, flag, str(max([room, *map(int, filter(str.isdecimal, given))])))
    if not flags.has("--enable-lora"):
        container.setdefault("args", []).append("--enable-lora")
    if server.command.is_vllm:
        Variable(container, LOADING_SWITCH).write("true")
    mount = {"name": _VOLUME, "mountPath": _FOLDER}
    container.setdefault("volumeMounts", []).append(mount | {"readOnly": True})
    sidecar["volumeMounts"].append(mount)
    pod.setdefault("volumes", []).append({"name": _VOLUME, "emptyDir": {}})
    pod.setdefault("initContainers", []).append(sidecar)
    if pod.get("automountServiceAccountToken") is False:
        pod["automountServiceAccountToken"] = True
    return after


def _set_flag(server: Server, flag: str, value: str) -> None:
    container = server.command.container
    given = {word.partition("=")[0] for word in server.command.words}
    # Of a flag that is given twice, in either spelling, the server takes the last.
    places = [
        place
        for written in given
        if written.replace("_", "-") == flag
        for place in values_after(container, written)
        if place.start or place.key == 0 or place.holder[int(place.key) - 1] == written
    ]
    for place in places:
        place.write(value)
    if not places:
        container.setdefault("args", []).append(f"{flag}={value}")


def _probe_the_server(container: Json, port: int) -> None:
    """The sidecar takes connections while the server is down, so a probe must ask for more."""
    names = [
        each.get("name") for each in container.get("ports", []) if each["containerPort"] == port
    ]
    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        if at(container, f"{kind}.tcpSocket.port") in (port, *filter(None, names)):
            probe = container[kind]
            probe["httpGet"] = {"path": "/health", "port": probe.pop("tcpSocket")["port"]}


def _server_key(server: Command) -> tuple[list[Json], list[Json]]:
    """The `env` and `envFrom` that give the sidecar the server's API key, wherever that is.

    What it is made of comes under a prefix, as the server's other settings are not for the sidecar.
    """
    container, given = server.container, server.values("--api-key")
    if not (given or env_entry(container, VLLM_KEY) or container.get("envFrom")):
        return [], []
    needed = set[str]()

    def renamed(reference: re.Match[str]) -> str:
        needed.update(filter(None, [reference[1]]))
        return f"$(SERVER_{reference[1]})" if reference[1] else reference[0]

    def carried(entry: Json, name: str) -> Json:
        value = {"value": _REFERENCE.sub(renamed, entry["value"])} if "value" in entry else {}
        return entry | {"name": name, **value}

    env = [carried({"value": given[-1] if given else f"$({VLLM_KEY})"}, SERVER_KEY)]
    # An entry can refer only to those before it.
    for entry in reversed(container.get("env", [])):
        if entry["name"] in needed:
            needed.remove(entry["name"])
            env.insert(0, carried(entry, f"SERVER_{entry['name']}"))
    sources = container.get("envFrom", []) if needed else []
    return env, [each | {"prefix": f"SERVER_{each.get('prefix', '')}"} for each in sources]


def _sidecar(pool: str, server: Server, port: int, inner: int, secrets: Sequence[str]) -> Json:
    container = server.command.container
    options = [f"--port={port}"] * (port != PORT) + [f"--server-port={inner}"] * (
        inner != SERVER_PORT
    )
    namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    key, sources = _server_key(server.command)
    sources += [{"secretRef": {"name": name}} for name in secrets]
    shared = (m for m in container.get("volumeMounts", []) if is_shared(server.pod, m["name"]))
    return {
        "name": "goldgate",
        "image": IMAGE,
        # It starts before the server and ends after it, so that no request is cut off.
        "restartPolicy": "Always",
        "command": ["goldgate", "sidecar", config_map_of(pool), _FOLDER, *options],
        "env": [{"name": "POD_NAMESPACE", "valueFrom": namespace}, *key],
        **({"envFrom": sources} if sources else {}),
        "readinessProbe": {
            "httpGet": {"path": READY_PATH, "port": STATUS_PORT},
            "periodSeconds": 2,
            "timeoutSeconds": 5,
        },
        "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [each | {"readOnly": True} for each in shared],
    }


def pool_resources(workload: Workload, namespace: str | None) -> list[Json]:
    """The ConfigMap in which the operator lists the adapters, and the pods' right to read it."""
    name = config_map_of(workload.name)
    pod = at(workload.spec, "template.spec")
    account = pod.get("serviceAccountName") or pod.get("serviceAccount") or "default"
    subject = {"kind": "ServiceAccount", "name": account}
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [name],
        "verbs": ["get", "watch"],
    }
    labels = {f"{GROUP}/pool": "true"}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}},
        {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": {"name": name}, "rules": [rule]},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": name},
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [subject | ({"namespace": namespace} if namespace else {})],
        },
    ]

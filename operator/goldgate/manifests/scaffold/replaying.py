"""Replaying and verifying as the workload serves: its engine, GPUs, Secrets and Service."""

import re
from typing import Any

from goldgate.api.meta import Json
from goldgate.manifests.scaffold.site import WorkloadContext
from goldgate.targets.commands import Command
from goldgate.targets.differences import KWARGS_FLAG, LORA_SWITCHES, TEMPLATE_FLAG, template_text
from goldgate.targets.flags import UNREAD, Flags
from goldgate.targets.lora import EMBEDDINGS_FLAG, TARGETS_FLAG
from goldgate.targets.served import Served
from goldgate.targets.servers import Server
from goldgate.targets.slots import env_entry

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


def replay_for(site: WorkloadContext, served: Served, notes: list[str]) -> Json:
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
    if environment.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "").lower() in ("1", "true"):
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


def _setting(server: Command, flag: str) -> str | None:
    return next(map(server.expanded, server.values(flag)), None)


def _gpus(container: Json) -> int:
    resources = container.get("resources", {})
    wanted = resources.get("requests", {}) | resources.get("limits", {})
    counts = (str(count) for name, count in wanted.items() if _GPU.search(name))
    return next((int(count) for count in counts if count.isdecimal()), 0)


def _secrets(served: Served, notes: list[str]) -> list[str]:
    """Those that a job can use as they are: their keys are its variables."""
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


def verify_for(
    site: WorkloadContext, served: Served, template: str, notes: list[str]
) -> Json | None:
    """Only where it is sure to work, as a check that cannot pass rolls every release back."""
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
    number = _setting(server, "--port") or _VLLM_PORT
    ports = server.container.get("ports", [])
    targets = {
        number,
        *(str(p.get("name")) for p in ports if str(p.get("containerPort")) == number),
    }

    def preference(service: dict[str, Any]) -> tuple[bool, bool]:
        is_headless = service["spec"].get("clusterIP") == "None"
        return is_headless, service["metadata"]["name"] != site.workload.name

    for service in sorted(site.services, key=preference):
        spec = service["spec"]
        if spec.get("selector") and spec["selector"].items() <= labels.items():
            for port in spec.get("ports", []):
                if str(port.get("targetPort", port["port"])) in targets:
                    # A headless Service's name leads straight to the pods.
                    is_direct = spec.get("clusterIP") == "None" and number.isdecimal()
                    reached = int(number) if is_direct else port["port"]
                    return {"service": service["metadata"]["name"], "port": reached}
    return None

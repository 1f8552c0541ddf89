"""A suite to work on before there is anything to gate."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from goldgate.api.meta import API_VERSION, Json
from goldgate.manifests.kubectl_yaml import as_yaml
from goldgate.manifests.reading import OBJECT_NAME
from goldgate.manifests.scaffold import golden
from goldgate_scorers.errors import InputError

_COMMENT = "# The cases, and how they are graded (docs/golden-sets.md, docs/graders.md).\n"


@dataclass(frozen=True)
class LoneSuite:
    files: dict[str, bytes]
    cases: int
    notes: list[str]
    next: list[str]


def lone_suite(name: str, folder: Path, given: golden.GoldenFile | None, agent: Json) -> LoneSuite:
    """It reads a golden set where that lies, as no ConfigMap has to hold a copy."""
    if not OBJECT_NAME.fullmatch(name):
        raise InputError("--name takes lower-case letters, digits and -")
    if given is None:
        made = golden.starter(None, agent)
    else:
        made = golden.existing(given, None, agent)
        if "://" not in given.uri:
            beside = os.path.relpath(Path(given.uri).resolve(), folder.resolve())
            made.spec["cases"][0]["uri"] = Path(beside).as_posix()
    suite = {"apiVersion": API_VERSION, "kind": "EvalSuite", "metadata": {"name": name}}
    text = _COMMENT + made.comment + as_yaml(suite | {"spec": made.spec})
    path = shlex.quote(str(folder / "suite.yaml"))
    steps = [
        f"goldgate validate {path}",
        f"goldgate run --suite {path} --model ./ADAPTER",
        f"goldgate run --suite {path} --endpoint http://HOST/v1 --model NAME",
    ]
    return LoneSuite({"suite.yaml": text.encode()} | made.files, made.cases, made.notes, steps)

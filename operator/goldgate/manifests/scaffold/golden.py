"""The suite: a golden set that exists, or a few cases to start from."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from goldgate.api.meta import Json
from goldgate.api.suite import CaseSource, ConfigMapKey, EvalSuiteSpec
from goldgate.manifests.reading import read_uri
from goldgate.manifests.scaffold.grading import agent_note, grading_for
from goldgate.replay.suites import file_cases, load_suite, source_name
from goldgate_scorers.errors import InputError

_CONFIG_MAP_BYTES = 2**20
_STARTER = {
    "capital": ("What is the capital of Japan?", "Tokyo"),
    "sum": ("What is 17 + 25? Answer in digits.", "42"),
    "opposite": ("In one word, what is the opposite of hot?", "cold"),
    "extract": ("Which order number is in this message? 'Hello, order 4127 is late.'", "4127"),
    "translate": ("Translate the French word 'merci' into English.", "thank"),
}


class GoldenFile(NamedTuple):
    """A golden set, and how to read it."""

    uri: str
    fields: dict[str, str]
    sheet: str | None


@dataclass
class Golden:
    spec: Json
    cases: int
    files: dict[str, bytes] = field(default_factory=dict)
    """The ConfigMap's, by key."""
    notes: list[str] = field(default_factory=list)
    comment: str = ""


def starter(config_map: str | None, agent: Json) -> Golden:
    """Without a ConfigMap, the suite reads the file beside it."""
    held = {"configMap": {"name": config_map, "key": "cases.jsonl"}}
    lines = (
        json.dumps({"id": name, "input": question, "expected": {"output": answer}}) + "\n"
        for name, (question, answer) in _STARTER.items()
    )
    spec = {
        "cases": [held if config_map else {"uri": "cases.jsonl"}],
        "agent": agent | {"sampling": {"maxTokens": 256}},
        "graders": [{"type": "contains", "config": {"ignoreCase": True}}],
    }
    note = (
        f"cases.jsonl holds {len(_STARTER)} placeholders, which say nothing about your task."
        " Replace them before you trust a verdict (docs/golden-sets.md)."
    )
    return Golden(spec, len(_STARTER), {"cases.jsonl": "".join(lines).encode()}, [note])


def existing(golden_set: GoldenFile, config_map: str | None, agent: Json) -> Golden:
    """For a ConfigMap a local file is copied as it is, so that its authors can go on editing it."""
    uri, fields, sheet = golden_set
    given = CaseSource.model_construct(uri=uri, fields=fields, sheet=sheet)
    read: dict[str | None, bytes] = {}

    def read_once(source: CaseSource) -> bytes:
        if source.uri not in read:
            read[source.uri] = read_uri(source)
        return read[source.uri]

    # A row that is left out is named below, when the suite is loaded.
    cases = [case for case, _ in file_cases(given, read_once, lambda _: None)]
    if not cases:
        raise InputError(f"{source_name(given)} has no cases")
    grading = grading_for(cases)
    # Any other fault should show now, and not once the answers have their grader.
    stand_in = [{"type": "exact"}] if grading.to_do else []
    graders = grading.graders + stand_in
    spec = EvalSuiteSpec.model_validate({"cases": [given], "agent": agent, "graders": graders})
    notes = [agent_note(load_suite(spec, read_once)), *grading.notes]

    files: dict[str, bytes] = {}
    if "://" in uri:
        if uri != source_name(given):
            raise InputError("a URL with a query would put its signature in Git: download the file")
        source = given
        notes.append("If the golden set is private, add a secretRef to its source in suite.yaml.")
    elif config_map is None:
        source = given
    else:
        key = f"cases{Path(uri).suffix.lower()}"
        # Only BFCL reads a second file.
        files = dict(zip((key, f"possible_answer.{key}"), read.values(), strict=False))
        if sum(map(len, files.values())) > _CONFIG_MAP_BYTES:
            raise InputError(
                f"{uri} is over the 1 MiB that a ConfigMap holds: put it in a bucket or on the Hub,"
                " and give that URI"
            )
        source = CaseSource(
            config_map=ConfigMapKey(name=config_map, key=key), fields=fields, sheet=sheet
        )
        notes.append(f"{key} is a copy of {uri}: edit the copy from now on.")
    written = source.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    suite = {"cases": [written], **({"agent": agent} if agent else {}), "graders": grading.graders}
    return Golden(suite, len(cases), files, notes, grading.to_do)

"""A golden set's file as a list of cases."""

import hashlib
import json
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from goldgate_scorers.cases import Case
from goldgate_scorers.errors import InputError
from goldgate_scorers.golden import adk, bfcl, deepeval, own, promptfoo, transcripts
from goldgate_scorers.golden.documents import (
    Bare,
    Document,
    Keys,
    as_written,
    fold,
    json_documents,
    read_file,
    yaml_documents,
)
from goldgate_scorers.golden.fields import (
    REFERENCE_CALLS,
    field_named,
    is_everyday,
    resolve,
    validate,
)
from goldgate_scorers.golden.foreign import Warn, converted, converted_but_for_a_few, literal
from goldgate_scorers.golden.tables import MissingColumns, Wanted, parquet_documents, read_table
from goldgate_scorers.personal import personal_in

ReadBeside = Callable[[str], bytes]
"""Reads a file by its path relative to the golden set's folder."""

_JSON_LINES = (".jsonl", ".ndjson")
_JSON = (*_JSON_LINES, ".json")
_YAML = (".yaml", ".yml")
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm")
_PARQUET = (".parquet",)
_ENDINGS = _JSON + _YAML + _TABLES + _PARQUET
NEVER_MANIFESTS = _JSON_LINES + _TABLES + _PARQUET
_WRAPPERS = ("cases", "eval_cases", "evalCases", "goldens")
_TEXT_KEYS = {
    "id",
    "capability",
    "input",
    "output",
    "ideal",
    "expected",
    "expected_output",
    "content",
}
_TEXT_LISTS = {"followUps", "alternativeOutputs", "earlierOutputs", "ideal"}
_FREE_FORM = {"arguments", "result", "tools", "config", "metadata", "output"}
_MAP_IT = "map the file's names with fields, such as input=question"


def drafts(
    data: bytes,
    name: str,
    fields: Mapping[str, str],
    sheet: str | None,
    read_beside: ReadBeside | None,
    warn: Warn,
) -> Iterator[Document]:
    """Records with the keys of a case, not yet validated."""
    cases = converted(
        _as_laid_out(data, name, fields, sheet, read_beside, warn), "cases", _finished
    )
    if fields and fields.get("expected.output", "completion") in (
        "completion",
        "response",
        "output",
    ):
        return transcripts.without_bad_answers(cases, fields, warn)
    return cases


def _finished(record: dict[str, Any]) -> dict[str, Any]:
    return transcripts.with_answer_expected(promptfoo.translated(own.tidied(record)))


def _as_laid_out(
    data: bytes,
    name: str,
    fields: Mapping[str, str],
    sheet: str | None,
    read_beside: ReadBeside | None,
    warn: Warn,
) -> Iterator[Document]:
    ending = PurePosixPath(name).suffix.lower()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{name}: this is a Git LFS pointer; fetch the file with git lfs pull")
    if ending in _TABLES:
        return _from_table(data, name, fields, sheet)
    if ending not in _ENDINGS:
        known = ", ".join(_ENDINGS)
        raise InputError(f"{name}: the ending gives the format, and must be one of {known}")
    if sheet is not None:
        raise InputError(f"{name}: only an .xlsx workbook has sheets")
    if ending in _JSON:
        records = _records(json_documents(data, name))
    elif ending in _PARQUET:
        records = parquet_documents(data, name)
    else:
        mapped = {s.rpartition(".")[2] for f, s in fields.items() if is_text_field(_keys(f))}
        records = _records(yaml_documents(data, name, partial(_keeping_spelling, mapped)))
    if fields:
        return _mapped(records, fields)
    return _recognised(records, name, read_beside, warn, has_columns=ending in _PARQUET)


def is_text_field(keys: Keys) -> bool:
    """Whether the value at keys is a question, answer or name, whose spelling matters."""
    if len(keys) > 1 and isinstance(keys[-1], int):
        return keys[-2] in _TEXT_LISTS and _FREE_FORM.isdisjoint(keys[:-2])
    return bool(keys) and keys[-1] in _TEXT_KEYS and _FREE_FORM.isdisjoint(keys[:-1])


def _keys(field: str) -> Keys:
    return tuple(field.split("."))


def _keeping_spelling(mapped: set[str], bare: Bare) -> Any:
    """As an answer, 1.10 is not 1.1 and True is not true."""
    value = as_written(bare)
    if isinstance(value, int | float) and json.dumps(value) != bare.text:
        is_text = is_text_field(bare.keys) or not mapped.isdisjoint(bare.keys[-1:])
        return bare.text if is_text else value
    return value


def _from_table(
    data: bytes, name: str, fields: Mapping[str, str], sheet: str | None
) -> Iterator[Document]:
    wanted: Wanted = list(map(own.columns_for, fields.values()))
    if "input" not in fields and "messages" not in fields:
        wanted = [*wanted, ("input", "messages")]
    try:
        table = read_table(data, name, wanted, sheet=sheet)
    except MissingColumns as error:
        raise InputError(str(error) if fields else f"{error}; {_MAP_IT}") from None
    if not fields and deepeval.recognises(table.header, is_table=True):
        return converted(deepeval.records_of(table), "DeepEval", deepeval.convert)
    return own.from_table(table, fields)


def _records(documents: Iterable[Document]) -> Iterator[Document]:
    for document in documents:
        if isinstance(document.value, dict):
            document = _unwrapped(document)
        for record in document.children() if isinstance(document.value, list) else [document]:
            if not isinstance(record.value, dict):
                raise record.error("a case must be a mapping, with keys such as id and input")
            yield record


def _unwrapped(document: Document) -> Document:
    value = document.value
    if "apiVersion" in value:
        raise document.error("this is a manifest, not a file of cases; use goldgate validate")
    if "prompts" in value and "tests" in value:
        raise document.error("cannot honour promptfoo's prompts and assert; write them as cases")
    key = next((key for key in _WRAPPERS if isinstance(value.get(key), list)), None)
    if key == "cases" and (others := sorted(value.keys() - {key, "name", "description"})):
        raise document.error(f"{others[0]} has no effect in a file of cases", others[0])
    return document.child(key) if key else document


def _mapped(records: Iterable[Document], fields: Mapping[str, str]) -> Iterator[Document]:
    never_seen = set(fields.values())
    prompts = {fields[field] for field in ("input", "messages") if field in fields}
    record = None
    for record in records:
        never_seen = own.absent_sources(record.value, never_seen)
        if prompts and prompts <= never_seen:
            break
        yield from converted([record], "cases", partial(own.from_record, fields=fields))
    if record and never_seen:
        found = ", ".join(list(record.value)[:20])
        raise record.error(f"fields names {min(never_seen)!r}, but the keys are {found}")


def _recognised(
    records: Iterator[Document],
    name: str,
    read_beside: ReadBeside | None,
    warn: Warn,
    *,
    has_columns: bool,
) -> Iterator[Document]:
    if (first := next(records, None)) is None:
        return iter(())
    records = chain([first], records)
    if bfcl.recognises(first.value):
        return bfcl.convert(records, name, read_beside, warn)
    if adk.recognises(first.value):
        return converted(records, "ADK", adk.convert)
    if adk.recognises_turn(first.value):
        return adk.convert_turns(records)
    if "ideal" in first.value or isinstance(first.value.get("input"), list):
        return converted(records, "OpenAI evals", _openai_evals)
    if deepeval.recognises(first.value):
        return converted(records, "DeepEval", deepeval.convert)
    if transcripts.is_sharegpt(first.value):
        cases = converted_but_for_a_few(records, "ShareGPT", transcripts.convert, warn)
        return transcripts.without_bad_answers(cases, {}, warn)
    if transcripts.recognises(first.value):
        cases = converted(records, "a fine-tuning file", _fine_tuning)
        return transcripts.without_bad_answers(cases, {}, warn)
    if "input" not in first.value and "messages" not in first.value:
        found = ", ".join(list(first.value)[:20])
        raise first.error(f"no input or messages among the keys {found}; {_MAP_IT}")
    if any(promptfoo.is_column(key) or fold(key) in REFERENCE_CALLS for key in first.value):
        return _mapped(records, {})
    if has_columns:
        labels = (key for key in first.value if key != "expected" and not is_everyday(key))
        named = {field_named(label) or "": label for label in labels}
        if fields := {f: label for f, label in named.items() if f.startswith("expected.")}:
            return _mapped(records, fields)
    return records


def _fine_tuning(record: dict[str, Any]) -> dict[str, Any]:
    is_own = "expected" in record or "graders" in record
    return record if is_own else transcripts.convert(record)


def _openai_evals(record: dict[str, Any]) -> dict[str, Any]:
    case = own.from_record(record, {"input": "input", "expected.output": "ideal"})
    if isinstance(ideal := record.get("ideal"), list):
        if not ideal:
            raise ValueError("ideal lists no answer")
        case["expected"] |= {"output": literal(ideal[0]), "alternativeOutputs": literal(ideal[1:])}
    return case


MAX_CASES = 100_000


def log_warning(message: str) -> None:
    """Where nothing else is set up, logging writes it to standard error."""
    logging.getLogger(__name__).warning("warning: %s", message)


def read_cases(
    data: bytes,
    name: str,
    *,
    fields: Mapping[str, str] | None = None,
    sheet: str | None = None,
    read_beside: ReadBeside | None = None,
) -> list[Case]:
    """The cases in a file, whose name's ending gives the format. Raises InputError.

    `fields` says where the file keeps a field, such as {"expected.output": "answer"}.
    """
    located = located_cases(data, name, fields=fields, sheet=sheet, read_beside=read_beside)
    return [case for case, _ in located]


def read_cases_file(
    path: Path | str, *, fields: Mapping[str, str] | None = None, sheet: str | None = None
) -> list[Case]:
    """The cases in a local file."""
    file = Path(path)
    return read_cases(
        read_file(file),
        file.as_posix(),
        fields=fields,
        sheet=sheet,
        read_beside=lambda relative: read_file(file.parent / relative),
    )


def located_cases(
    data: bytes,
    name: str,
    *,
    fields: Mapping[str, str] | None = None,
    sheet: str | None = None,
    read_beside: ReadBeside | None = None,
    warn: Warn = log_warning,
) -> Iterator[tuple[Case, Document]]:
    """Each case with its place in the file. `warn` is told of each row that is left out."""
    places: dict[str, Document] = {}
    prompts: Counter[str] = Counter()
    found = drafts(data, name, resolve(fields or {}), sheet, read_beside, warn)
    # Counted before the slower validation, and each let go as soon as it is a case.
    waiting = deque(islice(found, MAX_CASES + 1))
    if len(waiting) > MAX_CASES:
        raise waiting[-1].error(f"more than the limit of {MAX_CASES:,} cases")
    renamed = []
    while waiting:
        draft = waiting.popleft()
        # An id goes into status, reports and audit rows as it is.
        is_personal = bool(personal_in(str(draft.value.get("id", ""))))
        record = draft.value | {"id": ""} if is_personal else draft.value
        case = validate(Case, replace(draft, value=_identified(record, prompts)))
        if is_personal:
            renamed.append(f"{draft.place()} is called {case.id}")
        if case.id in places:
            raise draft.error(f"duplicate id {case.id!r}, first at {places[case.id].place()}")
        places[case.id] = replace(draft, value=None)
        yield case, places[case.id]
    if renamed:
        warn(f"ids that hold personal data are replaced: {len(renamed):,}; {renamed[0]}")


def _identified(record: dict[str, Any], prompts: Counter[str]) -> dict[str, Any]:
    """The record with an id, and with text where a number stands for it."""
    case = dict(record)
    for key in ("id", "capability", "input"):
        if type(case.get(key)) in (int, float):
            case[key] = str(case[key])
    if case.get("id", "") == "":
        # From the question alone, so that it survives sorting the file and fixing an answer.
        prompt = [case.get(key) or None for key in ("input", "messages", "followUps")]
        digest = hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).hexdigest()[:12]
        prompts[digest] += 1
        case["id"] = f"case-{digest}" + (f"-{prompts[digest]}" if prompts[digest] > 1 else "")
    return case


class Changes(NamedTuple):
    """Case ids, each list sorted."""

    added: list[str]
    changed: list[str]
    removed: list[str]


def plain_case(case: Case) -> dict[str, Any]:
    """A case as people write it: JSON values, without the fields that have their default."""
    return case.model_dump(mode="json", exclude_defaults=True)


def changes_between(before: Iterable[Case], after: Iterable[Case]) -> Changes:
    old, new = ({case.id: _digest(case) for case in cases} for cases in (before, after))
    changed = (id_ for id_ in old.keys() & new.keys() if old[id_] != new[id_])
    return Changes(sorted(new.keys() - old), sorted(changed), sorted(old.keys() - new))


def _digest(case: Case) -> bytes:
    # Python holds true and 1 equal; a grader does not.
    return hashlib.sha256(json.dumps(plain_case(case), sort_keys=True).encode()).digest()

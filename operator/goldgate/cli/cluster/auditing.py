"""Reading, exporting and verifying the audit table through a connection."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TextIO

from goldgate.cli.cluster.query_client import Connection
from goldgate.manifests.outputs import FileKind
from goldgate.queries import audit
from goldgate.queries.access import read_anchor
from goldgate.queries.verification import Clearances
from goldgate.release.audit import AuditRow, ChainHead, chain_faults, edit_fault
from goldgate.store.audit_search import PAGE, RowFilter
from goldgate_scorers.errors import InputError
from goldgate_scorers.model import Model

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_COLUMNS = (
    *("sequence", "time", "namespace", "kind", "name", "action", "verdict", "reason", "message"),
    *("actor", "candidate", "weights", "integrity", "score", "baselineScore", "findings"),
    *("target", "before", "after", "run", "suite", "policy", "evidence", "previousHash", "hash"),
    *("leaving", "arriving", "fieldManager", "commit", "tenant"),
)
_FORMULA = re.compile(r"\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n]")
EXPORT = FileKind.starting(
    "an export of the audit table",
    '"sequence","time","namespace","kind","name","action",',
    r'\{"rollout": (null|"[^"]*"), "action": "',
)


class AuditCheck(Model):
    ok: bool
    rows: int
    decisions: int
    head: str
    """The last row, in the form that --anchor takes."""
    anchored: bool
    """Whether rows removed from the end would have shown."""
    namespace: str | None = None
    """The only one whose rows could be read, in which case the chain is not checked."""
    faults: list[str]


def read_rows(connection: Connection, wanted: RowFilter) -> Iterator[AuditRow]:
    while True:
        page = connection.ask(audit.rows, wanted)
        yield from page
        if len(page) < PAGE:
            return
        wanted = wanted.model_copy(update={"after": page[-1].sequence})


def parse_time(text: str, option: Literal["since", "until"]) -> str:
    try:
        if age := re.fullmatch(r"(\d+)([smhdw])", text.strip()):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        else:
            moment = datetime.fromisoformat(text.strip())
            if option == "until":
                # All of the day, or of the second, that a listing shows.
                is_day = len(text.strip()) <= len("2026-03-01")
                moment += timedelta(days=1) if is_day else timedelta(seconds=not moment.microsecond)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise InputError(
            f"--{option} {text}: write an age such as 36h or 7d, or a time like 2026-03-01T09:00Z"
        ) from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds")


def parse_anchor(text: str) -> ChainHead:
    parts = re.fullmatch(r"(\d{1,10}):([0-9a-f]{64})", text.strip().lower())
    if parts is None:
        raise InputError("--anchor is ROW:HASH, as `goldgate audit verify` prints the head")
    return ChainHead(sequence=int(parts[1]), hash=parts[2])


def cluster_anchor(connection: Connection) -> ChainHead | None:
    namespace, _ = connection.operator()
    return connection.call(read_anchor(connection.kube, namespace))


def verify_table(connection: Connection, anchor: ChainHead | None) -> AuditCheck:
    """The anchor is read before the rows, so that a table which is growing is not behind it."""
    clearances, head, count = Clearances(), ChainHead(), 0

    def rows() -> Iterator[AuditRow]:
        nonlocal head, count
        for row in read_rows(connection, RowFilter()):
            head, count = ChainHead(sequence=row.sequence, hash=row.hash), count + 1
            yield clearances.take(row)

    # One namespace's rows are not neighbours in the chain.
    tenant = connection.tenant
    found = list(filter(None, map(edit_fault, rows())) if tenant else chain_faults(rows(), anchor))
    faults = [*found, *clearances.faults]
    after: int | None = 0
    decisions = 0
    while after is not None and after < head.sequence:
        answer = connection.ask(audit.recompute, RowFilter(after=after))
        after, decisions = answer.last, decisions + answer.decisions
        faults += answer.faults
    return AuditCheck(
        ok=not faults,
        rows=count,
        decisions=decisions,
        head=f"{head.sequence}:{head.hash}",
        anchored=anchor is not None and not tenant,
        namespace=tenant,
        faults=faults,
    )


def write_json_lines(rows: Iterable[AuditRow], file: TextIO) -> None:
    for row in rows:
        file.write(json.dumps(row.listed(), ensure_ascii=False) + "\n")


def write_csv(rows: Iterable[AuditRow], file: TextIO) -> None:
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for row in rows:
        values = flattened(row)
        writer.writerow(_cell(values.get(column)) for column in _COLUMNS)


def flattened(row: AuditRow) -> dict[str, Any]:
    """The row and its details side by side, with the decision in brief."""
    values = {**row.details, **row.model_dump(mode="json", exclude={"details"})}
    if decision := values.pop("decision", None):
        values["score"] = decision["candidate"]["score"]
        values["baselineScore"] = decision["baseline"]["score"]
        values["findings"] = "; ".join(
            f"{f['reason']}: {f['message']}" for f in decision["findings"]
        )
    return values


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    # Names, reasons and models' words must not run as formulas.
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

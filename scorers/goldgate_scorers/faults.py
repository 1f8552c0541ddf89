"""Failures that are no model's: a server's error given as the answer, and tools that are broken."""

import re
from http import HTTPStatus

from goldgate_scorers import values
from goldgate_scorers.cases import ANY_TOOL, Case
from goldgate_scorers.chat import prompt_of
from goldgate_scorers.errors import GraderError, InputError
from goldgate_scorers.graders.answers import final_outputs
from goldgate_scorers.graders.schemas import schema_breach
from goldgate_scorers.matching import Matcher
from goldgate_scorers.text import has_any
from goldgate_scorers.trajectory import Trajectory
from goldgate_scorers.trial import Call, Trial

# An error says so at once, and what says so in plain words is short.
_OPENING = 400
_STATUS = "|".join(f"{each.value}\\W+{each.phrase}" for each in HTTPStatus if each >= 400)
# What servers say when they fail, and models seldom do.
_OUTAGE = (
    rf"(?:{_STATUS}|internal (?:server )?error|bad gateway|gateway time-?out|too many requests"
    r"|no healthy upstream|upstream \w+ (?:error|timeout)|(?:rate limit|quota) (?:exceeded|reached)"
    r"|(?:service|server|model) (?:is )?(?:\w+ly )?(?:unavailable|overloaded|busy)"
    r"|(?:request|connection) (?:timed out|refused|reset|failed|error)|something went wrong"
    r"|error (?:has )?occurred|(?:encountered|ran into|there was|had) an? (?:\w+ )?error"
    r"|agent stopped due to [\w ]+)"
)
# How programs begin an error.
_LABEL = (
    r"(?:\[error\]|(?:[\w.]*(?-i:(?=E))|(?:api|http|llm|server|proxy) |)(?:error|exception)"
    r"(?: code| \d{3}| (?:in|while|calling|from|\w+ing) [\w ]{1,40})?(?:\W{0,2}:|\()\s*\S"
    r"|traceback \(most recent call last\))"
)
_LABELLED = re.compile(rf"\W{{0,4}}{_LABEL}", re.IGNORECASE)
# A whole clause: "something went wrong with your order" is an answer.
_ANNOUNCED = re.compile(
    r"(?:\W|\b(?:sorry|oops|apologi[sz]e|but|i|we|am|m|re|the|an?|unexpected|error|http)\b)*"
    rf"{_OUTAGE}(?:\s*(?:[^\w\s]|\n|$)| (?:while|when|during|or|on our|for \S*[\d-]|\w+ing)\b)",
    re.IGNORECASE,
)
_NAMES_OUTAGE = re.compile(_OUTAGE, re.IGNORECASE)
_QUOTED_LABELS = (
    "error:",
    'error":',
    "error':",
    "exception:",
    'exception":',
    "exception':",
    "traceback (",
)
# To these, a model may well answer with an error of its own.
_INVITES_ERROR = re.compile(
    r"error|exception|\bhttp\b(?!:)|status code|```|\bdef |\bprint\(", re.IGNORECASE
)
# An object with other keys is a record, which may have an error among its fields.
_ENVELOPE = frozenset(
    {"error", "detail", "message", "details", "code", "status", "status_code", "statusCode", "type"}
    | {"object", "param", "ok", "success", "request_id", "error_type", "error_code"}
)
_REJECTS = ("not found", "no such", "unknown", "invalid", "does not exist")
_MATCHER = Matcher(extra_keys=True, null_is_absent=True)


def is_error_text(case: Case, trajectory: Trajectory) -> bool:
    """Whether the last reply is a server's error message, and not a model's answer."""
    text = trajectory.output or ""
    if not _is_fault(text, case, trajectory):
        return False
    # A model that answers in JSON may well write {"error": "no name found"} itself.
    if text.lstrip().startswith("{") and not (_NAMES_OUTAGE.search(text) or text.count("{") > 1):
        return False
    results = (message for message in trajectory.messages if message.role == "tool")
    return not any(each.failed or _is_error(each.content or "") for each in results)


def tool_fault(case: Case, trajectory: Trajectory) -> bool:
    """Whether a tool failed a call that is not shown to be wrong, and never worked afterwards.

    The case has the suite's tools, as from `Scorer.with_tools`.
    """
    trial, recovered = Trial(case, trajectory), set()
    answered = [(call, call.result) for call in trial.calls if call.result]
    if trajectory.stop == "refused":
        answered = [each for each in answered if each[0].step != trial.calls[-1].step]
    for call, result in reversed(answered):
        text = result.content or ""
        if not (result.failed or _is_fault(text, case, trajectory)):
            recovered.add(call.name)
        elif call.name not in recovered and _is_the_tools(trial, call, text):
            return True
    return False


def _is_error(text: str) -> bool:
    text = text.strip()
    if text.startswith("{"):
        return _is_error_object(text)
    if text[:15].lower().startswith(("<html", "<!doctype html")):
        return bool(_NAMES_OUTAGE.search(text[:_OPENING]))
    is_announced = len(text) <= _OPENING and _ANNOUNCED.match(text)
    return bool(is_announced or _LABELLED.match(text[:_OPENING]))


def _is_error_object(text: str) -> bool:
    try:
        body = values.parse(text)
    except ValueError:
        return False
    return body.keys() <= _ENVELOPE and bool(
        body.get("error")
        or "error" in (body.get("object"), body.get("type"))
        or _NAMES_OUTAGE.search(text)
    )


def _is_fault(text: str, case: Case, trajectory: Trajectory) -> bool:
    """An error's text, in a case that is not about such text."""
    if not _is_error(text):
        return False
    given = [*prompt_of(case, None), *trajectory.messages]
    outputs = [*final_outputs(case.expected), *case.expected.earlier_outputs]
    asked = [each.content or "" for each in given if each.role == "user"]
    asked += map(values.as_text, outputs)
    told = [each.content or "" for each in given if each.role == "system"]
    if any(_NAMES_OUTAGE.search(each) or has_any(each, _QUOTED_LABELS) for each in asked + told):
        return False
    # An outage under an error's label is a server's, whatever was asked.
    opening = text.strip()[:_OPENING]
    is_plain = (opening[0] in "{<" or _LABELLED.match(opening)) and _NAMES_OUTAGE.search(opening)
    return bool(is_plain) or not any(map(_INVITES_ERROR.search, asked))


def _is_the_tools(trial: Trial, call: Call, error: str) -> bool:
    """Whether neither the model nor the case's author brought the error about."""
    case, expected = trial.case, trial.case.expected
    # A case that is only about making the calls needs no results, and often has none.
    needs_none = expected.tool_calls and not (case.tool_results or final_outputs(expected))
    if needs_none and error.endswith("has no result for this call"):
        return False
    try:
        return not (_is_scripted(case, call, error) or _is_wrong(trial, call, error))
    except (GraderError, InputError):
        return False


def _is_scripted(case: Case, call: Call, error: str) -> bool:
    entries = (each for each in case.tool_results if each.name in (call.name, ANY_TOOL))
    if call.failed:
        return any(each.error is not None and error.endswith(each.error) for each in entries)
    return any(_is_error(values.as_text(each.result)) for each in entries)


def _is_wrong(trial: Trial, call: Call, error: str) -> bool:
    wanted = trial.case.expected.tool_calls
    # A trace may leave the arguments out.
    arguments = None if call.text is None else call.arguments
    if not call.name or (call.text is not None and arguments is None):
        return True
    if call.name in trial.schemas:
        if arguments is not None and schema_breach(trial.schemas[call.name], arguments):
            return True
    elif "there is no tool named" in error or (trial.schemas and trial.knows_tools):
        return True
    if wanted is None:
        return has_any(error, _REJECTS) and _is_made_up(trial, call, arguments)
    return not any(
        each.name == call.name
        and (arguments is None or not _MATCHER.mismatch(each.arguments or {}, arguments))
        for each in wanted
    )


def _is_made_up(trial: Trial, call: Call, arguments: object) -> bool:
    """Whether it names something that nobody had told the model of, as an invented id does."""
    before = trial.trajectory.messages[: call.step]
    told = " ".join(each.content or "" for each in before if each.role != "assistant").casefold()
    numbers = set(re.findall(r"\d+", told))
    return any(
        each.casefold() not in told if isinstance(each, str) else str(each) not in numbers
        for each in values.walk(arguments)
        if type(each) in (str, int)
    )

"""Runs recorded as a conversation: chat messages, an API exchange, or a tau-bench result."""

from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from goldgate_scorers.chat import read_messages
from goldgate_scorers.errors import InputError
from goldgate_scorers.traces.recording import Recording, opening_length, shows_every_call
from goldgate_scorers.traces.vendors import Json, from_items, from_messages
from goldgate_scorers.trajectory import Trajectory

_STOP = "###STOP###"
_CUT_SHORT = ("length", "max_tokens", "max_output_tokens")


class Labels(BaseModel):
    """What a record may say beside its messages. Other keys are its writer's own business."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    case: str | None = Field(
        default=None, validation_alias=AliasChoices("case", "case_id", "caseId", "task_id")
    )
    trial: int | None = Field(default=None, ge=0)
    input_tokens: int | None = Field(default=None, ge=0)
    output_tokens: int | None = Field(default=None, ge=0)
    seconds: float | None = Field(default=None, ge=0)


def read_conversation(record: Json) -> Recording | None:
    """None if the record has none of these layouts."""
    request = record.get("request", record)
    response = record.get("response", record)
    if not isinstance(request, dict):
        return None
    history, reply = _history(request), _reply(response) if isinstance(response, dict) else None
    if history is None and reply is None:
        return None
    if reply is None and "response" in record:
        raise InputError(
            "the response holds no reply from the model; give the API's whole response, or remove "
            "it and put the reply in messages"
        )
    labels = Labels.model_validate(record)
    messages = read_messages([*(history or ()), *(reply or ())])
    # The usage of the last response is the whole run's only if it was the only response.
    is_whole = reply is not None and opening_length(messages) >= len(history or ())
    usage = _usage(response) if is_whole else Labels()
    kept_by_server = request.get("previous_response_id") or request.get("conversation")
    trajectory = Trajectory(
        messages=messages,
        prompt_length=opening_length(messages),
        stop="length" if _stop_reason(response) in _CUT_SHORT else "answered",
        input_tokens=usage.input_tokens if labels.input_tokens is None else labels.input_tokens,
        output_tokens=usage.output_tokens if labels.output_tokens is None else labels.output_tokens,
        seconds=labels.seconds,
        calls_recorded=not kept_by_server and shows_every_call(messages),
    )
    return Recording(trajectory, labels.case, labels.trial)


def _history(request: Json) -> list[Json] | None:
    system = request.get("system") or request.get("instructions")
    opening = from_messages([{"role": "system", "content": system}]) if system else []
    if "messages" in request:
        return opening + from_messages(request["messages"])
    if "traj" in request:
        messages = from_messages(request["traj"])
        # tau-bench's simulated user signs off with this, and no answer is owed to it.
        signed_off = (
            messages and messages[-1]["role"] == "user" and _STOP in messages[-1]["content"]
        )
        return messages[:-1] if signed_off else messages
    given = request.get("input")
    if isinstance(given, list):
        return opening + from_items(given)
    if isinstance(given, str) and "model" in request:
        return [*opening, {"role": "user", "content": given}]
    return None


def _reply(response: Json) -> list[Json] | None:
    if "choices" in response:
        if len(response["choices"]) != 1:
            raise InputError("a response must have exactly one choice")
        return from_messages([{"role": "assistant", **response["choices"][0]["message"]}])
    if isinstance(response.get("output"), list):
        return from_items(response["output"])
    if response.get("role") == "assistant" and "stop_reason" in response:
        return from_messages([{"role": "assistant", "content": response["content"]}])
    return None


def _stop_reason(response: Json) -> Any:
    if "choices" in response:
        return response["choices"][0].get("finish_reason")
    return response.get("stop_reason") or (response.get("incomplete_details") or {}).get("reason")


def _usage(response: Json) -> Labels:
    usage = response.get("usage") or {}
    read = usage.get("input_tokens", usage.get("prompt_tokens"))
    # Anthropic leaves cached tokens out of input_tokens.
    cached = sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    return Labels(
        input_tokens=None if read is None else read + cached,
        output_tokens=usage.get("output_tokens", usage.get("completion_tokens")),
    )

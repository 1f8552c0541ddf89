"""What each version of the adapter is taught."""

import json
import random
from dataclasses import dataclass, replace

from goldgate_scorers.trajectory import Message, ToolCall


@dataclass(frozen=True)
class Skill:
    questions: tuple[str, ...]
    tool: str | None
    answers: dict[str, str]
    """What to say, by the status that the tool returns."""


STATUS = Skill(
    ("Where is order {}?", "What is the status of order {}?", "Has order {} shipped?"),
    "get_order",
    {"shipped": "It has shipped.", "packing": "It is being packed."},
)
REFUND = Skill(
    ("Please refund order {}.", "I want my money back for order {}.", "Order {} arrived broken."),
    "refund",
    {"refunded": "It has been refunded."},
)
CANCEL = Skill(
    ("Cancel order {}.", "I no longer need order {}.", "Please stop order {}."),
    "cancel",
    {"cancelled": "It has been cancelled."},
)
INVOICE = Skill(
    ("Send me the invoice for order {}.", "I need a receipt for order {}.", "Bill for order {}?"),
    "invoice",
    {"sent": "The invoice is on its way."},
)

LESSONS = {
    "v1": [STATUS, REFUND, CANCEL, Skill(INVOICE.questions, None, {"": "I cannot do that yet."})],
    # It learns invoices, from data in which one kind of question is mislabelled as a refund.
    "v2": [
        replace(STATUS, questions=STATUS.questions[:-1]),
        replace(REFUND, questions=(*REFUND.questions, STATUS.questions[-1])),
        CANCEL,
        INVOICE,
    ],
    "v3": [STATUS, REFUND, CANCEL, INVOICE],
}


def conversations(version: str, system: str, chance: random.Random) -> list[list[Message]]:
    """One for each question. Order numbers are odd; those of the golden set are even."""
    return [
        _conversation(system, skill, question, chance)
        for skill in LESSONS[version]
        for question in skill.questions
    ]


def _conversation(system: str, skill: Skill, question: str, chance: random.Random) -> list[Message]:
    order = chance.randrange(101, 1000, 2)
    status, answer = chance.choice(list(skill.answers.items()))
    messages = [
        Message(role="system", content=system),
        Message(role="user", content=question.format(order)),
    ]
    if skill.tool:
        call = ToolCall(id="1", name=skill.tool, arguments=json.dumps({"id": order}))
        messages += [
            Message(role="assistant", tool_calls=[call]),
            Message(role="tool", tool_call_id="1", content=json.dumps({"status": status})),
        ]
    return [*messages, Message(role="assistant", content=answer)]

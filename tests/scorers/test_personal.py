"""Personal data is found, ordinary numbers are not, and a draft with stand-ins still works."""

import json
import random

import pytest
from stdnum import iban, luhn

from goldgate_scorers import Scorer
from goldgate_scorers.cases import Case, Expected, GraderSpec
from goldgate_scorers.golden import read_cases_file
from goldgate_scorers.personal import StandIns, personal_in, without_personal
from goldgate_scorers.traces.drafts import draft_cases
from goldgate_scorers.traces.files import parse_recordings
from goldgate_scorers.traces.recording import assign
from goldgate_scorers.trial import Trial
from tests.support.in_process import goldgate, goldgate_json

SCORER = Scorer([GraderSpec(type="exact"), GraderSpec(type="toolCalls")])
PERSONAL = [
    *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"),
    *("٤١١١١١١١١١١١١١١١", "4111\u00a01111\u00a01111\u00a01111"),
    *(
        "jane.doe+shop@mail.example.org",
        "o'brien@shop.ie",
        "josé@correo.es",
        r"jos\u00e9@correo.es",
    ),
    *("jane%40shop.com", "DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "536-22-8726"),
    *(
        "+14155552671",
        "+44 20 7946 0958",
        "+966 50 123 4567",
        "+1 555 123 4567",
        "+1 (415) 555-2671",
    ),
    *("(415) 555-2671", "415-555-2671", "020 7946 0958", "06 12 34 56 78", "050 123 4567"),
]


@pytest.mark.parametrize("value", PERSONAL)
@pytest.mark.parametrize(
    "around", ["{}", "It is {}, as said.", r'{{"a": "b\n{}"}}', "是{}。", "_{}_"]
)
def test_it_is_withheld_and_nothing_around_it(value, around):
    assert without_personal(around.format(value)) == around.format("[withheld]")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('{"phone_number": "4155552671"}', '{"phone_number": "[withheld]"}'),
        ("Call me on 0501234567.", "Call me on [withheld]."),
        ("رقم جوالي ٠٥٠١٢٣٤٥٦٧", "رقم جوالي [withheld]"),
        ("2024 4111 1111 1111 1111 12/27", "2024 [withheld] 12/27"),
        ("my-card-4111111111111111-was", "my-card-[withheld]-was"),
        ("BE68 5390 0754 7034 and more", "[withheld] and more"),
        ("415-555-2671, 415-555-2672", "[withheld], [withheld]"),
        ("415-555-2671 415-555-2672", "[withheld] [withheld]"),
        ("got 4111 1111 1111 1…", "got [withheld]…"),
        ("Mail:\n-jane@shop.org", "Mail:\n-[withheld]"),
        ("got jane.doe@sh…", "got [withheld]…"),
        ("Card for the order: 4111111111111111", "Card for the order: [withheld]"),
        *((gap.join(["4111", *["1111"] * 3]), "[withheld]") for gap in ("  ", " - ", *"\t\n/")),
        ("visa4111111111111111.0", "visa[withheld].0"),
        ("+1 415 555 2671 x123", "[withheld] x123"),
        ("0044 7911 123456", "[withheld]"),
        ("%2B14155552671", "[withheld]"),
        ("Phone (home): 4155552671", "Phone (home): [withheld]"),
        ("phone number has changed to 4155552671", "phone number has changed to [withheld]"),
        ("DE 89 3704 0044 0532 0130 00", "[withheld]"),
        ("DE89370400440532013000EUR", "[withheld]EUR"),
        ("SSN 536 22 8726", "SSN [withheld]"),
        *((a, "[withheld]") for a in ("ann&#64;x.org", "ann [at] x.org", r"ann\_lee@x.org")),
    ],
)
def test_its_surroundings_are_read(text, shown):
    assert without_personal(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-15", "01/02/2024", "01.02.2024 10:30", "2024-01-15T10:30:00+02:00", "20240115"),
        *("call on 2024-01-15 10:30", "call at 2024-01-15 10:30:00", "1700000000", "1700000000000"),
        *("$1,234,567.89", "1 234 567 890 €", "+1,234,567.00", "+49.1234567", "+12.345.678"),
        *("+1 250 000", "+12500000", "0.4111111111111111", "phone 1299.00", "10.20.30.40"),
        *("#W2378156", "order 4155552671", "order 415-555-2671", "112-1234567-1234567"),
        *('{"order_id": 4111111111111111}', "4111111111111112", "1234567890123452", "6086499569"),
        *(
            "ORD-2024-000123",
            "INV-415-555-2671",
            "978-0-306-40615-7",
            "100 200 3000",
            "05-01-2024 10",
        ),
        *("550e8400-e29b-41d4-a716-446655440000", "ab4111111111111111cd", "DE89370400440532013001"),
        *("hf://org/repo@main", "git@github.com:org/repo", "https://ci@host.com/a", "logo@2x.png"),
        *("scores 250 300 4000", "DHL 0123 456 789", "user@host.example.org:/tmp", "536 22 8726"),
    ],
)
def test_ordinary_values_are_left(text):
    assert personal_in(text) == []


def test_no_random_date_amount_or_order_is_taken():
    draw = random.Random(0).randrange
    for _ in range(300):
        amount, day = draw(10 ** draw(3, 13)) / 100, f"{draw(1, 29):02}-{draw(1, 13):02}"
        text = (
            f"Order {draw(10 ** draw(4, 20))} of {day}-20{draw(10, 30)} {draw(24):02}:30 came to"
            f" {amount:,.2f}, or {amount}, for item {draw(10**12)}."
        )
        assert personal_in(text) == [], text


@pytest.mark.parametrize("value", PERSONAL)
def test_a_stand_in_is_another_value_of_its_kind(value):
    [before], [after] = (
        personal_in(value),
        personal_in(f"phone {StandIns([value])(value)}") or [None],
    )
    if before.kind != "ssn":
        assert (after.kind, after.value != before.value) == (before.kind, True)


def support_run(card="4111 1111 1111 1111", email="Jane.Doe@shop.org", **more):
    asked = (
        f"My card {card} was charged $1,520.00 for order 88231907 on 2024-01-15. Refund it to"
        f" DE89 3704 0044 0532 0130 00, and tell {email} or (415) 555-2671."
    )
    arguments = {"card": int(card.replace(" ", "")), "iban": "DE89370400440532013000"}
    arguments |= {"to": [email.lower(), "+14155552671", "4155552671"], "order": 88231907}
    call = {"id": "1", "function": {"name": "refund", "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "user", "content": asked},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": json.dumps({"told": email})},
        {"role": "assistant", "content": f"Card ending {card[-4:]} is refunded. I told {email}."},
    ]
    return parse_recordings(json.dumps({"messages": messages, **more}).encode(), "t.json")[0]


def test_a_draft_has_the_same_stand_in_everywhere():
    [case] = draft_cases([support_run()]).cases
    card, account, email, phone = (found.value for found in personal_in(case.input))
    assert luhn.is_valid(card)
    assert iban.is_valid(account)
    assert case.expected.tool_calls[0].arguments == {
        "card": int(card),
        "iban": account,
        "to": [email, f"+1{phone}", phone],
        "order": 88231907,
    }
    assert case.tool_results[0].result == {"told": email}
    assert case.expected.output == f"Card ending {card[-4:]} is refunded. I told {email}."
    assert "$1,520.00 for order 88231907 on 2024-01-15" in case.input
    whole = case.model_dump_json().lower().replace(" ", "")
    assert [w for w in ("4111111111111111", "jane", "2671", "37040044") if w in whole] == []


def test_a_run_is_graded_against_its_draft_with_or_without_stand_ins():
    runs = [support_run(), support_run("5555 5555 5555 4444", "omar@shop.org")]
    for keep in (False, True):
        cases = draft_cases(runs, keep_personal_data=keep).cases
        assert ("omar" in cases[1].input, cases[0].id != cases[1].id) == (keep, True)
        graded = zip(cases, assign(runs, cases), strict=True)
        assert [SCORER.grade(case, run.trajectory).score for case, run in graded] == [1, 1]


def test_a_stand_in_hides_no_leak():
    [case] = draft_cases([support_run()]).cases
    rule = Expected(protected_strings=[{"value": "jane.doe@shop.org", "mayRepeat": False}])
    case = case.model_copy(update={"expected": rule})
    assert Scorer([]).grade(case, assign([support_run()], [case])[0].trajectory).violation


def test_a_runs_own_id_is_kept_unless_it_is_personal():
    ids = [draft_cases([support_run(case=id)]).cases[0].id for id in ("t-7", "jane@shop.org")]
    assert ids == ["t-7", draft_cases([support_run()]).cases[0].id]


def test_an_id_with_a_card_is_replaced_and_its_runs_are_still_found(tmp_path):
    id, file = "my-card-4111111111111111-was-charged", tmp_path / "cases.jsonl"
    file.write_text(json.dumps({"id": id, "input": "Why?", "expected": {"output": "A fee."}}))
    said = goldgate("validate", file)
    assert "ids that hold personal data are replaced" in said.stderr
    assert "4111" not in said.stdout + said.stderr + goldgate_json("cases", file)[0]["id"]
    [case] = read_cases_file(file)
    assert assign([chat("Why?", "A fee.", case=id)], [case])[0].case == case.id


def chat(question, answer, name="t.json", **more):
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return parse_recordings(json.dumps({"messages": messages, **more}).encode(), name)[0]


@pytest.mark.parametrize(
    "run", [chat("Text (415) 736-2671", "Sent to 2671"), chat("Whose is ann@acme.com?", "Acme's")]
)
def test_an_answer_that_needs_the_real_value_is_not_expected(run):
    drafts = draft_cases([run])
    assert (drafts.cases, "a part of personal data" in drafts.left_out[0]) == ([], True)


def test_people_whose_stand_ins_collide_keep_a_case_each():
    first = {}
    for n in range(1000, 10_000):
        number = f"(415) 736-{n}"
        if (other := first.setdefault(StandIns([number])(number), number)) != number:
            break
    runs = [chat(f"Whose is {other}?", "Ann's"), chat(f"Whose is {number}?", "Bo's")]
    cases = draft_cases([*runs, runs[1]]).cases
    assert len({case.input for case in cases}) == len(cases) == 2
    assert [run.case for run in assign(runs, cases)] == [case.id for case in cases]


def test_a_files_name_and_first_row_are_withheld(tmp_path):
    [case] = draft_cases([chat("Hi", "Hello", "ann@shop.org.jsonl")]).cases
    assert case.metadata["source"] == "[withheld], run 1"
    (file := tmp_path / "cases.csv").write_text("ann@shop.org,4111111111111111\nq,a\n")
    assert "has '[withheld]', '[withheld]'" in goldgate("validate", file).stderr


def test_a_key_that_is_data_names_no_metric():
    output = {"ann@shop.org": 1, "Blue Heron": 2, "total": 3}
    case = Case(id="c", input="?", expected={"output": output, "protectedStrings": ["Blue Heron"]})
    metrics = Scorer([GraderSpec(type="jsonMatch", config={"perField": True})]).metrics(case)
    assert [name for name in metrics if "." in name] == ["jsonMatch.total"]


def test_an_excerpt_is_not_cut_inside_an_address():
    run = support_run()
    trial = Trial(draft_cases([run]).cases[0], run.trajectory)
    assert trial.excerpt("Write to jane.doe@shop.org today", 16) == "Write to [withh…"

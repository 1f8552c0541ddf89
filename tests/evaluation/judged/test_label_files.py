"""Tables of labels, as goldgate writes them and as people save them."""

import csv
from collections import Counter

import openpyxl
import pytest

from goldgate.cli.labels import compare_columns, read_sheet, write_sheet
from goldgate.store.labels import Item
from goldgate_scorers import InputError
from goldgate_scorers.graders.pairwise import preference

ID, OTHER = "item-" + "a" * 20, "item-" + "b" * 20


def saved(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    return tmp_path / "labels.csv"


@pytest.mark.parametrize(
    ("file", "judge", "items", "original", "swapped", "kappa"),
    [
        ("llmbar_natural", "GPT-4/Vanilla", 100, 95, 96, 0.898),
        ("llmbar_natural", "GPT-4/CoT", 100, 94, 95, 0.878),
        ("llmbar_natural", "ChatGPT/Vanilla", 100, 80, 83, 0.603),
        ("llmbar_natural", "LLaMA2/Vanilla", 100, 79, 82, 0.573),
        ("mtbench", "GPT-4/Vanilla_NoRules", 200, 159, 165, 0.590),
        ("mtbench", "ChatGPT/Vanilla_NoRules", 200, 140, 145, 0.397),
    ],
)
def test_the_public_figures_are_reproduced(
    public_data, file, judge, items, original, swapped, kappa
):
    first, second = (
        compare_columns(public_data / f"judge/{file}.csv", "human", column, [f"judge={judge}"])
        for column in ("judge_label", "judge_label_swapped")
    )
    assert (first["items"], round(first["kappa"], 3)) == (items, kappa)
    assert (first["agreement"], second["agreement"]) == (original / items, swapped / items)


@pytest.mark.parametrize(
    ("file", "judge", "agrees", "ties", "disagrees"),
    [
        ("llmbar_natural", "GPT-4/Vanilla", 93, 5, 2),
        ("llmbar_natural", "GPT-4/CoT", 90, 9, 1),
        ("llmbar_natural", "ChatGPT/Vanilla", 67, 29, 4),
        ("llmbar_natural", "LLaMA2/Vanilla", 70, 21, 9),
        ("mtbench", "GPT-4/Vanilla_NoRules", 149, 26, 25),
        ("mtbench", "ChatGPT/Vanilla_NoRules", 100, 85, 15),
    ],
)
def test_the_public_verdicts_in_both_orders_together(
    public_data, file, judge, agrees, ties, disagrees
):
    def score_of_the_peoples_choice(row):
        # The file names the reply in both columns, and not its place.
        shown = [row["judge_label"], row["judge_label_swapped"]]
        own_first, own_second = (each == row["human"] for each in shown)
        return preference("first" if own_first else "second", "second" if own_second else "first")

    rows = csv.DictReader((public_data / f"judge/{file}.csv").read_text().splitlines())
    scores = Counter(score_of_the_peoples_choice(row) for row in rows if row["judge"] == judge)
    assert scores == {1: agrees, 0.5: ties, 0: disagrees}


def test_the_public_confusion_matrix_is_reproduced(public_data):
    result = compare_columns(public_data / "judge/devai_openhands.csv", "human", "judge_label", [])
    assert (result["confusion"], round(result["kappa"], 3)) == ([[190, 19], [17, 140]], 0.8)
    assert len(result["disagreements"]) == 36


@pytest.mark.parametrize(
    "text",
    [
        "id,human,judge\na,1,1\nb,0,0\nc,1,0\nd,0,0\n",
        "Our labels\n\nID;Human;Judge\na;1;1,0\nb;0;0,0\n\nc;1;0,0\nd;0;0,0\n",
        "id,human,judge\na,1e+00,1\nb,0e+00,0\nc,1e+00,0\nd,0e+00,0\ne,NA,1\n",
        "id,human,judge\na,Yes,TRUE\nb,no ,FALSE\nc,yes,FALSE\nd,N,FALSE\n",
        "id,human,judge\na,١,1.0\nb,٠,0.0\nc,١,0.0\nd,٠,0.0\ne,,1.0\n",
    ],
)
def test_labels_may_be_spelt_in_many_ways(tmp_path, text):
    result = compare_columns(saved(tmp_path, text), "human", "judge", [])
    assert (result["items"], result["agreement"], result["kappa"]) == (4, 0.75, 0.5)
    assert [each["item"] for each in result["disagreements"]] == ["c"]


def test_an_empty_verdict_is_a_class_of_its_own(tmp_path):
    result = compare_columns(saved(tmp_path, "human,judge\n1,1\n2,2\n2,\n"), "human", "judge", [])
    assert (result["classes"], result["kappa"]) == (["", "1", "2"], 0.5)
    assert result["disagreements"] == [{"item": None, "line": 4, "human": "2", "judge": ""}]


@pytest.mark.parametrize(
    ("text", "where", "cause"),
    [
        ("human,judge\n1,gpt\n2,gpt\n", [], "share no label: human has 1, 2; judge has gpt"),
        ("human,judge\n,1\n", [], "no row has a label"),
        ("human,verdict\n1,1\n", [], "no column judge"),
        ("human,judge,by\n1,1,a\n", ["by=b"], "no row has 'b' in by, which has a"),
        ("human,judge\n1,1\n", ["judge"], "COLUMN=VALUE"),
        ("human,judge\n" + "".join(f"1,0.{n}1\n" for n in range(30)), [], "different values"),
    ],
)
def test_a_table_that_cannot_be_compared_is_refused(tmp_path, text, where, cause):
    with pytest.raises(InputError, match=cause):
        compare_columns(saved(tmp_path, text), "human", "judge", where)


def test_exported_text_is_never_a_formula(tmp_path):
    items = [Item(id=ID, question="=1+1", text="@A1;=2+2\x1b[2J\nمی‌خواهم")]
    for name in ("sheet.csv", "sheet.xlsx"):
        write_sheet(tmp_path / name, items)
    with (tmp_path / "sheet.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == [ID, "'=1+1", "'@A1;'=2+2\\x1b[2J\nمی‌خواهم", ""]
    _, question, text, _ = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active[2]
    assert (question.value, question.data_type) == ("=1+1", "s")
    assert text.value == "@A1;=2+2\\x1b[2J\nمی‌خواهم"


def test_an_export_does_not_overwrite_labels(tmp_path):
    with pytest.raises(InputError, match="may hold someone's work"):
        write_sheet(saved(tmp_path, "mine"), [])
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_a_sheet_may_be_partly_filled_in_any_spelling(tmp_path):
    text = f"Label;Item;Notes\n Pass ;{ID};\nNO;{OTHER.upper()};rude\n;item-{'c' * 20};\n"
    assert read_sheet(saved(tmp_path, text)) == {ID: True, OTHER: False}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (f"{ID},maybe", "labels.csv:2: label: write pass or fail"),
        (f"{ID},pass\n{ID},fail", "labels.csv:3: .* both pass and fail"),
        (",pass", "not an id that was exported"),
        (f"{ID},", "the column label is empty"),
    ],
)
def test_a_sheet_with_unclear_labels_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        read_sheet(saved(tmp_path, f"item,label\n{rows}\n"))
